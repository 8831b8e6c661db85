#include "oneflow/kernels/cuda/libraries/cublas_faults.h"

#include <algorithm>
#include <limits>

namespace oneflow::cuda {
namespace {

// The kernels for Hopper and Blackwell.
constexpr uint32_t kNewestFamily = 66;

// Every depth of a stage is a multiple of 8.
int64_t depth_of_a_stage(uint32_t stages) {
  const bool is_automatic =
      stages >= CUBLASLT_MATMUL_STAGES_8xAUTO && stages <= CUBLASLT_MATMUL_STAGES_128xAUTO;
  return int64_t{8} << (is_automatic ? stages - CUBLASLT_MATMUL_STAGES_8xAUTO : 0);
}

}  // namespace

// The comments give NVIDIA's numbers of the faults.
bool is_faulty(const MatmulProblem& problem, const AlgorithmConfig& config, size_t version) {
  // 5104822
  if (version < 120804 && problem.has_vector() &&
      std::min(problem.result.rows, problem.result.columns) == 1) {
    return true;
  }
  // The ReLU of other kernels may turn a NaN into 0.
  if (config.id != kNewestFamily) return problem.epilogue == MatmulProblem::Epilogue::kRelu;
  // CUB-9572
  const int64_t leading =
      std::max({problem.left.leading, problem.right.leading, problem.result.leading});
  const auto item = static_cast<int64_t>(item_size(problem.result_dtype));
  if (version < 130300 && leading * item > std::numeric_limits<int32_t>::max()) return true;
  // 6580689
  const int64_t depth = problem.left.transposed != 0 ? problem.left.rows : problem.left.columns;
  return version < 130800 && config.splits > 1 && depth % config.splits != 0 &&
         depth / config.splits % depth_of_a_stage(config.stages) == 0;
}

}  // namespace oneflow::cuda
