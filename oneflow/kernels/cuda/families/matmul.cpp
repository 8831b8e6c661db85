// Matrix products through cuBLASLt. It is column-major, so it is asked for the transposed product:
// output' = b' a', which has the same bytes as the row-major output.

#include "oneflow/kernels/matmul.h"
#include "oneflow/common/logging.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <optional>
#include <vector>

#include "oneflow/device/cuda/context.h"
#include "oneflow/kernels/cuda/compilation/launcher.h"
#include "oneflow/kernels/cuda/families/matmul_alignment.h"
#include "oneflow/kernels/cuda/families/pointwise.h"
#include "oneflow/kernels/cuda/libraries/cublas_plan.h"
#include "oneflow/kernels/cuda/libraries/plan_cache.h"
#include "oneflow/kernels/cuda/libraries/tuner.h"
#include "oneflow/kernels/reduce.h"
#include "oneflow/vm/nested_launch.h"

namespace oneflow::cuda {
namespace {

constexpr int kMostRivals = 16;
constexpr size_t kMostAdvice = 4096;
constexpr uintptr_t kBestAlignment = 256;
// Many of the library's kernels put the batch on a grid axis of 16 bits.
constexpr int64_t kLargestBatch = 32768;

// The transposes of an operand's matrices.
StoredMatrix transposed_matrix(const vm::Operand& operand) {
  const int64_t rows = operand.shape[1];
  const int64_t columns = operand.shape[2];
  const int64_t batch_stride = operand.shape[0] > 1 ? operand.strides[0] : 0;
  const int64_t alignment = alignment_of(operand.data, kBestAlignment);
  if (operand.strides[2] == 1 && operand.strides[1] >= columns) {
    return {columns, rows, operand.strides[1], batch_stride, alignment, 0};
  }
  return {rows, columns, operand.strides[2], batch_stride, alignment, 1};
}

// Keeps of each size its first three bits, and whether 2, 4 and 8 divide it.
MatmulProblem roughly(MatmulProblem problem) {
  const auto blur = [](auto& size) {
    const auto bits = static_cast<uint64_t>(size);
    const int dropped = std::max(static_cast<int>(std::bit_width(bits)) - 3, 0);
    size = bits >> dropped << dropped | (bits & -bits & 7);
  };
  for (StoredMatrix* matrix : {&problem.left, &problem.right, &problem.result}) {
    for (int64_t* size : {&matrix->rows, &matrix->columns, &matrix->leading, &matrix->batch_stride})
      blur(*size);
  }
  blur(problem.batch);
  return problem;
}

struct Choice {
  std::shared_ptr<const Cublas::Description> product;
  std::optional<MatmulAlgorithm> algorithm;
  TuningState tuning;
};

class MatmulCandidates final : public Candidates {
 public:
  MatmulCandidates(vm::KernelContext& context, const Cublas& cublas, const MatmulProblem& problem,
                   const MatmulAddresses& addresses, Workspace& workspace, Choice& choice)
      : cublas_(cublas),
        problem_(problem),
        addresses_(addresses),
        workspace_(workspace),
        stand_in_(context),
        choice_(choice) {}

  std::string_view problem() const override { return problem_bytes(problem_); }
  uint64_t addresses() const override {
    return hash_addresses(addresses_.result, addresses_.left, addresses_.right);
  }
  int count() override { return static_cast<int>(algorithms().size()); }
  std::optional<std::string> build(int index) override {
    latest_ = algorithms()[index];
    return name_of(latest_);
  }
  bool try_out() override {
    void* block = workspace_.take(latest_.workspaceSize);
    MatmulAddresses trial = addresses_;
    if (problem_.accumulate) trial.result = stand_in_.take(result_bytes());
    cublas_.execute(*choice_.product, latest_, trial, block);
    return true;
  }
  void adopt() override { choice_.algorithm = latest_; }

 private:
  const std::vector<MatmulAlgorithm>& algorithms() {
    if (algorithms_.empty()) algorithms_ = cublas_.rank(*choice_.product, kMostRivals);
    return algorithms_;
  }

  size_t result_bytes() const {
    const StoredMatrix& result = problem_.result;
    return ((problem_.batch - 1) * result.batch_stride + result.columns * result.leading) *
           item_size(problem_.result_dtype);
  }

  const Cublas& cublas_;
  const MatmulProblem& problem_;
  const MatmulAddresses& addresses_;
  Workspace& workspace_;
  Workspace stand_in_;  // for a result that the real launch adds to
  Choice& choice_;
  std::vector<MatmulAlgorithm> algorithms_;
  MatmulAlgorithm latest_{};
};

class Multiplier {
 public:
  explicit Multiplier(CudaStream& stream)
      : device_(stream.device()), cublas_(stream), tuner_(stream, Cublas::name_and_version()) {}

  // Returns false, having done nothing, if the library has no algorithm for the problem.
  bool multiply(vm::KernelContext& context, const MatmulProblem& problem,
                const MatmulAddresses& addresses) {
    if (context.stream.is_dry_run) {
      if (!choices_.has(problem)) ask_ahead(problem, addresses.vector);
      return true;
    }
    Workspace workspace(context);
    Choice& choice = choices_.find(problem, [&] {
      Choice first{Cublas::describe(problem, addresses.vector), {}, {}};
      if (!problem.deterministic) {
        MatmulCandidates candidates(context, cublas_, problem, addresses, workspace, first);
        first.tuning = tuner_.start(candidates);
      }
      if (first.algorithm) return first;
      const Advice advice = ask_ahead(problem, addresses.vector);
      try {
        if (const auto& advised = advice.get(context.stream.dry_run_ahead))
          first.algorithm = cublas_.borrow(*first.product, *advised);
      } catch (const Error& error) {
        // The cause may have passed, as a shortage of memory does.
        OF_LOG(kLogSetup, "asking again for a product's algorithm: ", error.what());
      }
      if (!first.algorithm) first.algorithm = likely_best(*first.product);
      return first;
    });
    if (choice.algorithm && !choice.tuning.settled) {
      MatmulCandidates candidates(context, cublas_, problem, addresses, workspace, choice);
      tuner_.advance(context, choice.tuning, candidates);
    }
    if (!choice.algorithm) return false;
    cublas_.execute(*choice.product, *choice.algorithm, addresses,
                    workspace.take(choice.algorithm->workspaceSize));
    return true;
  }

 private:
  using Advice = vm::Prepared<std::optional<MatmulAlgorithm>>;

  // The heuristics take as long as a hundred launches, so one answer serves all the problems of
  // about the same sizes, unless the rounding must not depend on which came first.
  Advice ask_ahead(const MatmulProblem& problem, const void* vector) {
    const bool is_exact = problem.deterministic || !tuner_.is_enabled();
    Advice& advice =
        advice_.insert(std::string(problem_bytes(is_exact ? problem : roughly(problem))));
    if (!advice.has_begun())
      advice = Advice([this, problem, vector] {
        const DeviceScope scope(device_.index);
        return likely_best(*Cublas::describe(problem, vector));
      });
    return advice;
  }

  std::optional<MatmulAlgorithm> likely_best(const Cublas::Description& product) const {
    const std::vector<MatmulAlgorithm> found = cublas_.rank(product, 1);
    return found.empty() ? std::nullopt : std::optional(found.front());
  }

  Device device_;
  Cublas cublas_;
  Tuner tuner_;
  LruCache<std::string, Advice> advice_{kMostAdvice};
  PlanCache<MatmulProblem, Choice> choices_;
};

// Puts the addend into the output, and returns the beta to multiply with. Given a beta of 1, the
// library rounds a 16-bit product before it adds it, so then both change their sign.
float load_addend(vm::KernelContext& context, const vm::Operand& output, const vm::Operand& addend,
                  float beta) {
  if (beta == 1 && is_16bit_float(output.dtype)) {
    negate_elements(context, output, addend);
    return -1;
  }
  if (beta != 0) copy_elements(context, output, addend);
  return beta;
}

MatmulProblem problem_of(vm::KernelContext& context, const Product& product) {
  const vm::Operand& output = product.output;
  const auto attrs = context.attrs<kernels::MatmulAttrs>();
  return {.left = transposed_matrix(product.b),
          .right = transposed_matrix(product.a),
          .result = {output.shape[2], output.shape[1], output.strides[1], output.strides[0],
                     alignment_of(output.data, kBestAlignment), 0},
          .batch = output.shape[0],
          .vector_alignment = 0,
          .epilogue = {},
          .dtype = product.a.dtype,
          .result_dtype = output.dtype,
          .tf32 = product.a.dtype == DType::kFloat32 && attrs.allow_tf32,
          .accumulate = product.beta != 0,
          .deterministic = attrs.deterministic};
}

void multiply(vm::KernelContext& context, const Product& product) {
  const vm::Operand& output = product.output;
  const vm::Operand& a = product.a;
  const vm::Operand& b = product.b;
  const auto attrs = context.attrs<kernels::MatmulAttrs>();
  MatmulProblem problem = problem_of(context, product);
  Multiplier& multiplier = stream_of(context).local<Multiplier>();

  float beta = product.beta;
  if (product.bias.present()) {
    vm::Operand bias = product.bias;
    // Some kernels read the bias 16 bytes at a time, whatever address the heuristics have seen.
    if (problem.batch == 1 && is_aligned(bias.data)) {
      problem.vector_alignment = static_cast<uint16_t>(alignment_of(bias.data, kBestAlignment));
      if (multiplier.multiply(context, problem, {output.data, b.data, a.data, bias.data})) return;
    }
    bias.shape = output.shape;
    bias.strides = {0, 0, 1};
    beta = load_addend(context, output, bias, 1);
    problem.vector_alignment = 0;
    problem.accumulate = true;
  }
  OF_CHECK(multiplier.multiply(context, problem,
                               {output.data, b.data, a.data, nullptr, attrs.alpha, beta}),
           "cuBLASLt cannot multiply ", a.shape, " by ", b.shape, " in ", output.dtype);
}

// Writes the sums of a factor. Returns whether the library has made the product along with them.
bool multiply_with_sums(vm::KernelContext& context) {
  using O = kernels::MatmulOperand;
  const auto operands = context.operands;
  const bool of_a = operands[O::kSumsOfA].present();
  const Product product{operands[O::kOutput], operands[O::kA], operands[O::kB], {}};
  vm::Operand sums = operands[of_a ? O::kSumsOfA : O::kSumsOfB];
  MatmulProblem problem = problem_of(context, product);
  using enum MatmulProblem::Epilogue;
  problem.epilogue = of_a ? kSumsOfRight : kSumsOfLeft;
  problem.vector_alignment = static_cast<uint16_t>(alignment_of(sums.data, kBestAlignment));
  if (is_aligned(product) &&
      stream_of(context).local<Multiplier>().multiply(
          context, problem, {product.output.data, product.b.data, product.a.data, sums.data})) {
    return true;
  }
  sums.shape = of_a ? Dims{1, sums.numel(), 1} : Dims{1, 1, sums.numel()};
  sums.strides = {1, 1, 1};
  const vm::Operand reduced[] = {sums, of_a ? product.a : product.b};
  vm::NestedLaunch(context, reduced, vm::Attributes(kernels::ReduceAttrs{kernels::ReduceOp::kSum}))
      .run(kernels::kReduce);
  return false;
}

void matmul(vm::KernelContext& context) {
  using O = kernels::MatmulOperand;
  const auto operands = context.operands;
  OF_ASSERT(is_floating(operands[0].dtype));
  if (operands.size() > O::kSumsOfA && multiply_with_sums(context)) return;
  vm::Operand bias = operands.size() > O::kAddend ? operands[O::kAddend] : vm::Operand{};
  float beta = 0;
  if (bias.rank() == 3) {
    beta = load_addend(context, operands[0], bias, context.attrs<kernels::MatmulAttrs>().beta);
    bias = {};
  }
  const int64_t batch = operands[0].shape[0];
  for (int64_t first = 0; first < batch; first += kLargestBatch) {
    const int64_t count = std::min(kLargestBatch, batch - first);
    multiply_aligned(
        context,
        {batch_slice(operands[0], first, count), batch_slice(operands[1], first, count),
         batch_slice(operands[2], first, count), bias, beta},
        multiply);
  }
}

void matmul_with_relu(vm::KernelContext& context) {
  using O = kernels::MatmulOperand;
  const auto operands = context.operands;
  const vm::Operand bias = operands.size() > O::kAddend ? operands[O::kAddend] : vm::Operand{};
  const Product product{operands[O::kOutput], operands[O::kA], operands[O::kB], bias};
  MatmulProblem problem = problem_of(context, product);
  problem.epilogue = MatmulProblem::Epilogue::kRelu;
  if (bias.present())
    problem.vector_alignment = static_cast<uint16_t>(alignment_of(bias.data, kBestAlignment));
  const MatmulAddresses addresses{product.output.data, product.b.data, product.a.data,
                                  data_or_null(bias), context.attrs<kernels::MatmulAttrs>().alpha};
  if (stream_of(context).architecture() >= 90 && problem.batch == 1 && bias.rank() <= 1 &&
      is_aligned(product) && is_aligned(addresses.vector) &&
      stream_of(context).local<Multiplier>().multiply(context, problem, addresses)) {
    return;
  }
  matmul(context);
  rectify_elements(context, product.output);
}

const vm::KernelRegistration relu_kernel(DeviceType::kCuda, kernels::kMatmulWithRelu,
                                         matmul_with_relu);
const vm::KernelRegistration matmul_kernel(DeviceType::kCuda, kernels::kMatmul, matmul);

}  // namespace
}  // namespace oneflow::cuda
