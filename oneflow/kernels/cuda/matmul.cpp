// Matrix products through cuBLASLt. It is column-major, so it is asked for the transposed product:
// output' = b' a', which has the same bytes as the row-major output.

#include "oneflow/kernels/matmul.h"

#include <cublasLt.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "oneflow/kernels/cuda/launcher.h"
#include "oneflow/kernels/cuda/matmul_alignment.h"
#include "oneflow/kernels/cuda/plan_cache.h"
#include "oneflow/kernels/cuda/pointwise.h"

namespace oneflow::cuda {
namespace {

constexpr uint64_t kWorkspaceLimit = 32 << 20;
constexpr uintptr_t kBestAlignment = 256;
// Many of the library's kernels put the batch on a grid axis of 16 bits.
constexpr int64_t kLargestBatch = 32768;

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::kOutOfMemory : ErrorKind::kRuntime,
       "cuBLASLt failed: ", cublasLtGetStatusString(status));
}

template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { kDestroy(handle); }
};
using Operation = std::unique_ptr<cublasLtMatmulDescOpaque_t, Destroy<cublasLtMatmulDescDestroy>>;
using MatrixLayout =
    std::unique_ptr<cublasLtMatrixLayoutOpaque_t, Destroy<cublasLtMatrixLayoutDestroy>>;
using Preference =
    std::unique_ptr<cublasLtMatmulPreferenceOpaque_t, Destroy<cublasLtMatmulPreferenceDestroy>>;

template <class T>
void set(const Operation& operation, cublasLtMatmulDescAttributes_t which, T value) {
  check(cublasLtMatmulDescSetAttribute(operation.get(), which, &value, sizeof(T)));
}
template <class T>
void set(const MatrixLayout& layout, cublasLtMatrixLayoutAttribute_t which, T value) {
  check(cublasLtMatrixLayoutSetAttribute(layout.get(), which, &value, sizeof(T)));
}
template <class T>
void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t which, T value) {
  check(cublasLtMatmulPreferenceSetAttribute(preference.get(), which, &value, sizeof(T)));
}

// A column-major matrix as it is stored.
struct Matrix {
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int64_t batch_stride;
  int64_t alignment;
  int64_t transposed;  // whether the product uses its transpose
};

struct Problem {
  Matrix left;
  Matrix right;
  Matrix result;
  int32_t batch;
  DType dtype;
  bool tf32;
  bool bias_epilogue;
  bool accumulate;
};

struct Plan {
  Operation operation;
  MatrixLayout left;
  MatrixLayout right;
  MatrixLayout result;
  cublasLtMatmulHeuristicResult_t choice;
};

// The transposes of an operand's matrices.
Matrix transposed_matrix(const vm::Operand& operand) {
  const int64_t rows = operand.shape[1];
  const int64_t columns = operand.shape[2];
  const int64_t batch_stride = operand.shape[0] > 1 ? operand.strides[0] : 0;
  const int64_t alignment = alignment_of(operand.data, kBestAlignment);
  if (operand.strides[2] == 1 && operand.strides[1] >= columns) {
    return {columns, rows, operand.strides[1], batch_stride, alignment, 0};
  }
  return {rows, columns, operand.strides[2], batch_stride, alignment, 1};
}

cudaDataType_t data_type(DType dtype) {
  if (dtype == DType::kFloat16) return CUDA_R_16F;
  if (dtype == DType::kBFloat16) return CUDA_R_16BF;
  return dtype == DType::kFloat32 ? CUDA_R_32F : CUDA_R_64F;
}

MatrixLayout describe(const Matrix& matrix, const Problem& problem) {
  cublasLtMatrixLayout_t created = nullptr;
  check(cublasLtMatrixLayoutCreate(&created, data_type(problem.dtype), matrix.rows, matrix.columns,
                                   matrix.leading));
  MatrixLayout layout(created);
  if (problem.batch > 1) {
    set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, problem.batch);
    set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return layout;
}

Operation describe_operation(const Problem& problem, const void* bias) {
  const cublasComputeType_t compute = problem.dtype == DType::kFloat64 ? CUBLAS_COMPUTE_64F
                                      : problem.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                     : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t created = nullptr;
  check(cublasLtMatmulDescCreate(&created, compute, data_type(math_dtype(problem.dtype))));
  Operation operation(created);
  const auto op = [](const Matrix& m) { return m.transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N; };
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, op(problem.left));
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, op(problem.right));
  if (problem.bias_epilogue) {
    set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  return operation;
}

Preference describe_preference(const Problem& problem) {
  cublasLtMatmulPreference_t created = nullptr;
  check(cublasLtMatmulPreferenceCreate(&created));
  Preference preference(created);
  set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceLimit);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, problem.left.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, problem.right.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, problem.result.alignment);
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, problem.result.alignment);
  if (is_16bit_float(problem.dtype)) {
    // The other schemes round the partial sums of a split product to 16 bits.
    set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                  CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  }
  return preference;
}

class Multiplier {
 public:
  explicit Multiplier(CudaStream& stream) : stream_(stream) { check(cublasLtCreate(&handle_)); }

  // Returns false, having done nothing, if the library has no algorithm for the problem.
  bool multiply(vm::KernelContext& context, const Problem& problem, void* result, const void* left,
                const void* right, const void* bias) {
    const std::optional<Plan>& plan = plans_.find(problem, [&] { return choose(problem, bias); });
    if (!plan) return false;
    if (problem.bias_epilogue) set(plan->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    const size_t bytes = plan->choice.workspaceSize;
    void* workspace = bytes > 0 ? context.scratch(bytes) : nullptr;
    check(cublasLtMatmul(
        handle_, plan->operation.get(), factor(problem.dtype, true), left, plan->left.get(), right,
        plan->right.get(), factor(problem.dtype, problem.accumulate), result, plan->result.get(),
        result, plan->result.get(), &plan->choice.algo, workspace, bytes, stream_.handle()));
    return true;
  }

 private:
  static const void* factor(DType dtype, bool one) {
    static constexpr float kFloats[] = {0, 1};
    static constexpr double kDoubles[] = {0, 1};
    if (dtype == DType::kFloat64) return &kDoubles[one ? 1 : 0];
    return &kFloats[one ? 1 : 0];
  }

  std::optional<Plan> choose(const Problem& problem, const void* bias) const {
    Plan plan{describe_operation(problem, bias), describe(problem.left, problem),
              describe(problem.right, problem), describe(problem.result, problem),
              cublasLtMatmulHeuristicResult_t{}};
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle_, plan.operation.get(), plan.left.get(), plan.right.get(), plan.result.get(),
        plan.result.get(), describe_preference(problem).get(), 1, &plan.choice, &found);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED) return std::nullopt;
    if (status == CUBLAS_STATUS_INVALID_VALUE && problem.bias_epilogue) return std::nullopt;
    check(status);
    if (found == 0) return std::nullopt;
    return plan;
  }

  CudaStream& stream_;
  cublasLtHandle_t handle_ = nullptr;
  PlanCache<Problem, std::optional<Plan>> plans_;
};

void multiply(vm::KernelContext& context, const Product& product) {
  const vm::Operand& output = product.output;
  const vm::Operand& a = product.a;
  const vm::Operand& b = product.b;
  const int64_t m = output.shape[1];
  const int64_t n = output.shape[2];
  Problem problem{
      .left = transposed_matrix(b),
      .right = transposed_matrix(a),
      .result = {n, m, output.strides[1], output.strides[0],
                 alignment_of(output.data, kBestAlignment), 0},
      .batch = static_cast<int32_t>(output.shape[0]),
      .dtype = output.dtype,
      .tf32 = output.dtype == DType::kFloat32 && context.attrs<kernels::MatmulAttrs>().allow_tf32,
      .bias_epilogue = false,
      .accumulate = product.accumulate};
  Multiplier& multiplier = stream_of(context).local<Multiplier>();

  if (product.bias.present()) {
    vm::Operand bias = product.bias;
    // The heuristics cannot be told of a poorly aligned bias.
    problem.bias_epilogue = problem.batch == 1 && is_aligned(bias.data);
    if (problem.bias_epilogue &&
        multiplier.multiply(context, problem, output.data, b.data, a.data, bias.data)) {
      return;
    }
    bias.shape = output.shape;
    bias.strides = {0, 0, 1};
    copy_elements(context, output, bias);
    problem.bias_epilogue = false;
    problem.accumulate = true;
  }
  OF_CHECK(multiplier.multiply(context, problem, output.data, b.data, a.data, nullptr),
           "cuBLASLt cannot multiply ", a.shape, " by ", b.shape, " in ", output.dtype);
}

void matmul(vm::KernelContext& context) {
  const auto operands = context.operands;
  OF_ASSERT(is_floating(operands[0].dtype));
  const int64_t batch = operands[0].shape[0];
  for (int64_t first = 0; first < batch; first += kLargestBatch) {
    const int64_t count = std::min(kLargestBatch, batch - first);
    multiply_aligned(
        context,
        {batch_slice(operands[0], first, count), batch_slice(operands[1], first, count),
         batch_slice(operands[2], first, count), operands.size() > 3 ? operands[3] : vm::Operand{}},
        multiply);
  }
}

const vm::KernelRegistration matmul_kernel(DeviceType::kCuda, kernels::kMatmul, matmul);

}  // namespace
}  // namespace oneflow::cuda
