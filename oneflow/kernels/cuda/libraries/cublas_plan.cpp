#include "oneflow/kernels/cuda/libraries/cublas_plan.h"

#include <algorithm>

#include "oneflow/common/error.h"
#include "oneflow/kernels/cuda/libraries/cublas_faults.h"
#include "oneflow/kernels/cuda/libraries/data_type.h"

namespace oneflow::cuda {
namespace {

constexpr uint64_t kWorkspaceLimit = 32 << 20;
constexpr int kLongestRanking = 64;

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

MatrixLayout describe_matrix(const StoredMatrix& matrix, DType dtype, int64_t batch) {
  cublasLtMatrixLayout_t created = nullptr;
  check(cublasLtMatrixLayoutCreate(&created, data_type(dtype), matrix.rows, matrix.columns,
                                   matrix.leading));
  MatrixLayout layout(created);
  if (batch > 1) {
    set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
    set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return layout;
}

Operation describe_operation(const MatmulProblem& problem, const void* vector) {
  const cublasComputeType_t compute = problem.dtype == DType::kFloat64 ? CUBLAS_COMPUTE_64F
                                      : problem.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                     : CUBLAS_COMPUTE_32F;
  cublasLtMatmulDesc_t created = nullptr;
  check(cublasLtMatmulDescCreate(&created, compute, data_type(math_dtype(problem.dtype))));
  Operation operation(created);
  const auto op = [](const StoredMatrix& m) {
    return m.transposed != 0 ? CUBLAS_OP_T : CUBLAS_OP_N;
  };
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, op(problem.left));
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, op(problem.right));
  // Without a vector, and with one.
  constexpr uint32_t kEpilogues[][2] = {{CUBLASLT_EPILOGUE_DEFAULT, CUBLASLT_EPILOGUE_BIAS},
                                        {CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU_BIAS},
                                        {0, CUBLASLT_EPILOGUE_BGRADA},
                                        {0, CUBLASLT_EPILOGUE_BGRADB}};
  set(operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
      kEpilogues[static_cast<int>(problem.epilogue)][problem.has_vector() ? 1 : 0]);
  if (problem.has_vector()) set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, vector);
  return operation;
}

Preference describe_preference(const MatmulProblem& problem) {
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

uint32_t setting_of(const MatmulAlgorithm& algorithm, cublasLtMatmulAlgoConfigAttributes_t which) {
  uint32_t value = 0;
  size_t written = 0;
  check(cublasLtMatmulAlgoConfigGetAttribute(&algorithm.algo, which, &value, sizeof(value),
                                             &written));
  return value;
}

bool must_avoid(const MatmulProblem& problem, const MatmulAlgorithm& algorithm) {
  const AlgorithmConfig config{setting_of(algorithm, CUBLASLT_ALGO_CONFIG_ID),
                               setting_of(algorithm, CUBLASLT_ALGO_CONFIG_STAGES_ID),
                               setting_of(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM)};
  return is_faulty(problem, config, cublasLtGetVersion());
}

}  // namespace

struct Cublas::Description {
  MatmulProblem problem;
  Operation operation;
  MatrixLayout left;
  MatrixLayout right;
  MatrixLayout result;
};

std::string name_of(const MatmulAlgorithm& algorithm) {
  std::string name = "algo";
  for (const auto which :
       {CUBLASLT_ALGO_CONFIG_ID, CUBLASLT_ALGO_CONFIG_TILE_ID, CUBLASLT_ALGO_CONFIG_STAGES_ID,
        CUBLASLT_ALGO_CONFIG_SPLITK_NUM, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION}) {
    name += concat('_', setting_of(algorithm, which));
  }
  return name;
}

Cublas::Cublas(CudaStream& stream) : stream_(stream) { check(cublasLtCreate(&handle_)); }

std::string Cublas::name_and_version() { return concat("cuBLASLt ", cublasLtGetVersion()); }

std::shared_ptr<const Cublas::Description> Cublas::describe(const MatmulProblem& problem,
                                                            const void* vector) {
  return std::make_shared<Description>(
      Description{problem, describe_operation(problem, vector),
                  describe_matrix(problem.left, problem.dtype, problem.batch),
                  describe_matrix(problem.right, problem.dtype, problem.batch),
                  describe_matrix(problem.result, problem.result_dtype, problem.batch)});
}

std::vector<MatmulAlgorithm> Cublas::rank(const Description& product, int count) const {
  std::vector<MatmulAlgorithm> algorithms(count);
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_, product.operation.get(), product.left.get(), product.right.get(),
      product.result.get(), product.result.get(), describe_preference(product.problem).get(), count,
      algorithms.data(), &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return {};
  if (status == CUBLAS_STATUS_INVALID_VALUE && product.problem.has_vector()) return {};
  check(status);
  algorithms.resize(found);
  // The other fields of such a result are not valid.
  std::erase_if(algorithms,
                [](const MatmulAlgorithm& entry) { return entry.state != CUBLAS_STATUS_SUCCESS; });
  const size_t faulty = std::erase_if(
      algorithms, [&](const MatmulAlgorithm& entry) { return must_avoid(product.problem, entry); });
  if (faulty != 0 && algorithms.empty() && count < kLongestRanking) {
    algorithms = rank(product, kLongestRanking);
    algorithms.resize(std::min<size_t>(algorithms.size(), count));
  }
  return algorithms;
}

std::optional<MatmulAlgorithm> Cublas::borrow(const Description& product,
                                              const MatmulAlgorithm& algorithm) const {
  MatmulAlgorithm checked{};
  const cublasStatus_t status = cublasLtMatmulAlgoCheck(
      handle_, product.operation.get(), product.left.get(), product.right.get(),
      product.result.get(), product.result.get(), &algorithm.algo, &checked);
  if (status != CUBLAS_STATUS_SUCCESS || checked.workspaceSize > kWorkspaceLimit ||
      must_avoid(product.problem, algorithm)) {
    return std::nullopt;
  }
  checked.algo = algorithm.algo;
  return checked;
}

void Cublas::execute(const Description& product, const MatmulAlgorithm& algorithm,
                     const MatmulAddresses& addresses, void* workspace) const {
  const MatmulProblem& problem = product.problem;
  if (problem.has_vector())
    set(product.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, addresses.vector);
  // The library reads them during the call, in the type that it computes in.
  const float floats[] = {addresses.alpha, problem.accumulate ? addresses.beta : 0};
  const double doubles[] = {floats[0], floats[1]};
  const auto factor = [&](int which) -> const void* {
    if (problem.dtype == DType::kFloat64) return &doubles[which];
    return &floats[which];
  };
  check(cublasLtMatmul(handle_, product.operation.get(), factor(0), addresses.left,
                       product.left.get(), addresses.right, product.right.get(), factor(1),
                       addresses.result, product.result.get(), addresses.result,
                       product.result.get(), &algorithm.algo, workspace, algorithm.workspaceSize,
                       stream_.handle()));
}

}  // namespace oneflow::cuda
