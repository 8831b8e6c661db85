#include "oneflow/kernels/cuda/libraries/cublas_faults.h"

#include <gtest/gtest.h>

namespace oneflow::cuda {
namespace {

constexpr size_t kFaulty = 130100;
constexpr size_t kMended = 130800;

MatmulProblem product(int64_t rows, int64_t columns, int64_t depth) {
  MatmulProblem problem{};
  problem.left = {depth, rows, depth, 0, 256, 1};
  problem.right = {depth, columns, depth, 0, 256, 0};
  problem.result = {rows, columns, rows, 0, 256, 0};
  problem.batch = 1;
  problem.dtype = problem.result_dtype = DType::kBFloat16;
  return problem;
}

TEST(CublasFaults, SplitsThatLeaveARestAfterWholeStages) {
  const AlgorithmConfig nine{66, CUBLASLT_MATMUL_STAGES_64xAUTO, 9};
  EXPECT_TRUE(is_faulty(product(128, 128, 9 * 640 + 8), nine, kFaulty));
  EXPECT_FALSE(is_faulty(product(128, 128, 9 * 640 + 8), nine, kMended));
  EXPECT_FALSE(is_faulty(product(128, 128, 5760), nine, kFaulty));
  EXPECT_FALSE(is_faulty(product(128, 128, 9 * 672 + 8), nine, kFaulty));
  EXPECT_FALSE(is_faulty(product(128, 128, 9 * 640 + 8), {21, nine.stages, 9}, kFaulty));
  EXPECT_FALSE(is_faulty(product(128, 128, 9 * 640 + 8), {66, nine.stages, 0}, kFaulty));
}

TEST(CublasFaults, RowsOfTwoGibibytes) {
  const AlgorithmConfig whole{66, CUBLASLT_MATMUL_STAGES_64xAUTO, 1};
  EXPECT_TRUE(is_faulty(product(8, 8, int64_t{1} << 30), whole, kFaulty));
  EXPECT_FALSE(is_faulty(product(8, 8, (int64_t{1} << 30) - 8), whole, kFaulty));
}

TEST(CublasFaults, TheBiasOfOneRowInEarlyReleases) {
  MatmulProblem problem = product(128, 1, 64);
  EXPECT_FALSE(is_faulty(problem, {}, 120803));
  problem.vector_alignment = 256;
  EXPECT_TRUE(is_faulty(problem, {}, 120803));
  EXPECT_FALSE(is_faulty(problem, {}, 120804));
}

}  // namespace
}  // namespace oneflow::cuda
