// Compiles the kernels under the names by which the host code asks for them. It needs no GPU.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <string>
#include <vector>

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/compilation/loop_source.h"
#include "oneflow/kernels/cuda/compilation/pointwise_source.h"
#include "oneflow/kernels/cuda/device/pointwise.cuh"
#include "oneflow/kernels/cuda/families/conv_epilogue.h"
#include "oneflow/kernels/index.h"
#include "oneflow/kernels/loops/compiler.h"
#include "oneflow/kernels/reduce.h"
#include "test/cpp/cuda/expect_compiles.h"

namespace oneflow::cuda {
namespace {

using enum DType;
using kernels::PointwiseOp;
using kernels::PointwiseProgram;
using kernels::TypeRule;
using Kernels = std::vector<KernelCode>;
using Path = PointwiseWalk::Path;

// The oldest that is supported. It lacks the bfloat16 conversion, and so takes other branches.
constexpr int kTuring = 75;
constexpr DType kFloats[] = {kFloat16, kBFloat16, kFloat32, kFloat64};
constexpr DType kAll[] = {kBool,  kUInt8,   kInt8,     kInt16,   kInt32,
                          kInt64, kFloat16, kBFloat16, kFloat32, kFloat64};

void expect_compiles(const Kernels& kernels) { expect_compiles_from(kTuring, kernels); }

KernelCode pointwise(PointwiseOp op, DType dtype, DType output, const std::vector<DType>& inputs,
                     PointwiseWalk walk, uint8_t immediate_mask = 0) {
  kernels::PointwiseAttrs attrs;
  attrs.op = op;
  attrs.dtype = dtype;
  attrs.immediate_mask = immediate_mask;
  return pointwise_code(single_op_program(attrs, output, inputs), walk, kSingleOpOperands);
}

TEST(CudaCompile, EveryPointwiseOpInEveryFormulaType) {
  Kernels kernels;
  for (size_t op = 0; op < kernels::kPointwiseTable.size(); ++op) {
    const kernels::PointwiseInfo& info = kernels::kPointwiseTable[op];
    for (const DType dtype : {kInt32, kFloat32, kFloat64}) {
      if (info.rule == (is_floating(dtype) ? TypeRule::kBitwise : TypeRule::kFloat)) continue;
      kernels.push_back(pointwise(static_cast<PointwiseOp>(op), dtype,
                                  info.rule == TypeRule::kPredicate ? kBool : dtype,
                                  std::vector(info.arity, dtype), {}));
    }
  }
  expect_compiles(kernels);
}

TEST(CudaCompile, EveryCast) {
  Kernels kernels;
  for (const DType from : kAll) {
    for (const DType to : kAll) {
      const auto width = static_cast<uint8_t>(std::min(pack_width(from), pack_width(to)));
      kernels.push_back(pointwise(PointwiseOp::copy, to, to, {from}, {Path::kDense, width}));
    }
  }
  expect_compiles(kernels);
}

TEST(CudaCompile, EveryPointwiseWalk) {
  Kernels kernels;
  for (const DType t : {kBool, kInt64, kFloat16, kBFloat16, kFloat32, kFloat64}) {
    const auto width = static_cast<uint8_t>(pack_width(t));
    for (const Path path : {Path::kDense, Path::kStrided}) {
      kernels.push_back(pointwise(PointwiseOp::copy, t, t, {}, {path, width}, 0b1));
      kernels.push_back(pointwise(PointwiseOp::add_scaled, t, t, {t, t}, {path, width, 2}, 0b100));
    }
    kernels.push_back(pointwise(PointwiseOp::where, t, t, {kBool, t, t}, {Path::kStrided}));
    kernels.push_back(pointwise(PointwiseOp::copy, t, t, {t}, {Path::kTiled}));
  }
  expect_compiles(kernels);
}

// relu(input0 * number + input1), which also keeps the sum.
PointwiseProgram residual_program(DType dtype) {
  using Kind = PointwiseProgram::Value::Kind;
  PointwiseProgram program;
  program.inputs.push_back(dtype);
  program.inputs.push_back(dtype);
  program.steps.push_back(
      {PointwiseOp::mul, dtype, dtype, {{{Kind::kInput, 0}, {Kind::kImmediate, 1}}}});
  program.steps.push_back(
      {PointwiseOp::add, kFloat32, kFloat32, {{{Kind::kStep, 0}, {Kind::kInput, 1}}}});
  program.steps.push_back({PointwiseOp::relu, dtype, dtype, {{{Kind::kStep, 1}}}});
  program.outputs.push_back({Kind::kStep, 2});
  program.outputs.push_back({Kind::kStep, 1});
  return program;
}

#ifdef ONEFLOW_SECOND_NVRTC
// Holds nvrtc12_test to its name: the back end that it links to brings another NVRTC.
TEST(Nvrtc12, IsTheOneThatCompiles) {
  EXPECT_THAT(compilation_key({"pointwise.cuh", "pointwise", {}}, 90),
              testing::StartsWith("NVRTC 12."));
}
#endif

TEST(CudaCompile, AChainOfPointwiseOps) {
  expect_compiles(
      {pointwise_code(residual_program(kBFloat16), {Path::kDense, 4}, kFusedOperands),
       pointwise_code(residual_program(kFloat64), {Path::kStrided, 2, 0b10}, kFusedOperands),
       pointwise_code(residual_program(kFloat32), {Path::kLists, 4, 0b10}, kListOperands),
       pointwise_code(residual_program(kInt16), {Path::kStrided}, kFusedOperands)});
}

// The loops of `x - sum(x)` over rows or columns, of a lookup whose rows are added to others, and
// of the sum of a softmax's squares.
TEST(CudaCompile, Loops) {
  namespace loops = kernels::loops;
  const auto operand = [](DType dtype, const Dims& shape, const Dims& strides, int64_t offset = 0) {
    return vm::Operand{nullptr, offset, shape, strides, dtype, vm::Access::kWrite};
  };
  const Dims shape{4096, 768};
  const vm::Operand whole = operand(kFloat32, shape, {768, 1});
  const vm::Operand narrow = operand(kBFloat16, shape, {768, 1});
  const vm::Operand table = operand(kFloat32, shape, {0, 1});
  const vm::Operand index = operand(kInt64, shape, {1, 0});
  const vm::Operand half = operand(kFloat32, {4096, 384}, {768, 1}, 384);
  const vm::Attributes sum(kernels::ReduceAttrs{{}, 3});
  const vm::Attributes subtract(kernels::PointwiseAttrs{PointwiseOp::sub, kFloat32, 0, {}});
  const vm::Attributes lookup(kernels::IndexAttrs{.index_strides = {768}, .accumulate = true});
  const std::array rows{operand(kFloat32, {4096, 1}, {1, 1}), narrow};
  const std::array centred{whole, narrow, operand(kFloat32, shape, {1, 0})};
  const std::array halved{half, half, half};
  const std::array columns{operand(kFloat32, {1, 768}, {768, 1}), whole};
  const std::array gathered{whole, table, index};
  const std::array scattered{table, whole, index};
  const vm::Attributes softmax(kernels::SoftmaxAttrs{});
  const vm::Attributes squares(kernels::ReduceAttrs{kernels::ReduceOp::kSumSquares});
  const vm::Operand lines = operand(kFloat32, {4096, 768, 1}, {768, 1, 1});
  const std::array normalized{lines, lines};
  const std::array total{operand(kFloat32, {1, 1}, {1, 1}), whole};
  const loops::Region region{
      {{&kernels::kReduce, &sum, rows, {1, 0}},
       {&kernels::kPointwise, &subtract, centred, {2, 0, 1}},
       {&kernels::kPointwise, &subtract, halved, {2, 2, 3}},
       {&kernels::kReduce, &sum, columns, {4, 2}},
       {&kernels::kGather, &lookup, gathered, {5, 3, 6}},
       {&kernels::kScatter, &lookup, scattered, {7, 5, 6}},
       {&kernels::kSoftmax, &softmax, normalized, {8, 3}},
       {&kernels::kSumSquares, &squares, total, {9, 8}}},
      {6291456, 16384, 12582912, 12582912, 3072, 12582912, 32768, 12582912, 12582912, 4},
      0b1010010000};
  const std::unique_ptr<loops::Plan> plan = loops::compile(region);
  ASSERT_NE(plan, nullptr);
  EXPECT_EQ(plan->unwritten, 3);
  Kernels codes{catalog::kFinishColumns.code(kBFloat16, kFloat32, 0)};
  for (const loops::Loop& loop : plan->loops) codes.push_back(loop_code(loop.program));
  expect_compiles(codes);
}

TEST(CudaCompile, FusedBatchNorm) {
  const auto fused = [](const auto& kernel, DType dtype, bool channels_last, int phase) {
    return with_formula(
        kernel.code(dtype, channels_last ? pack_width(dtype) : 1, channels_last, phase),
        residual_program(dtype));
  };
  expect_compiles({fused(catalog::kBatchNorm, kBFloat16, true, kSecondPass),
                   fused(catalog::kBatchNorm, kFloat32, false, kMapOnly),
                   fused(catalog::kBatchNormGrad, kBFloat16, true, kFirstPass),
                   fused(catalog::kBatchNormGrad, kFloat64, true, kFirstPass + kGated),
                   catalog::kBatchNormGrad.code(kBFloat16, 8, true, kSecondPass + kGated),
                   fused(catalog::kBatchNormGrad, kFloat32, false, kBothPasses)});
}

TEST(CudaCompile, BatchNorm) {
  Kernels kernels;
  const auto add = [&](DType dtype, int width, bool channels_last, int phase) {
    kernels.push_back(catalog::kBatchNorm.code(dtype, width, channels_last, phase));
    kernels.push_back(catalog::kBatchNormGrad.code(dtype, width, channels_last, phase));
  };
  for (const int phase : {kBothPasses, kFirstPass, kSecondPass, kMapOnly}) {
    add(kFloat32, 4, true, phase);
  }
  add(kBFloat16, 8, true, kSecondPass);
  add(kFloat16, 8, false, kBothPasses);
  add(kFloat64, 2, true, kBothPasses);
  add(kFloat32, 1, true, kFirstPass);
  add(kFloat32, 1, false, kSecondPass);
  expect_compiles(kernels);
}

TEST(CudaCompile, PoolingSoftmaxAndOptimizers) {
  Kernels kernels;
  for (const DType dtype : {kBFloat16, kFloat32, kFloat64}) {
    for (const int width : {1, pack_width(dtype)}) {
      for (const auto* kernel : {&catalog::kMaxPool, &catalog::kMaxPoolGrad, &catalog::kAvgPool,
                                 &catalog::kAvgPoolGrad}) {
        kernels.push_back(kernel->code(dtype, width));
      }
      kernels.push_back(catalog::kSoftmax.short_rows.code(dtype, dtype, width, width == 1));
      kernels.push_back(catalog::kSoftmaxGrad.short_rows.code(dtype, dtype, width, width == 1));
    }
    kernels.push_back(catalog::kSoftmax.strided.code(dtype, dtype, dtype == kFloat32));
    kernels.push_back(catalog::kSoftmaxGrad.strided.code(dtype, dtype, dtype == kFloat32));
    kernels.push_back(catalog::kSgd.code(dtype));
    kernels.push_back(catalog::kAdam.code(dtype));
    kernels.push_back(catalog::kScaleMany.code(dtype));
    kernels.push_back(catalog::kClampMany.code(dtype));
    for (const auto op : {kernels::ReduceOp::kSum, kernels::ReduceOp::kMin}) {
      kernels.push_back(catalog::kNormPieces.code(dtype, static_cast<int>(op)));
      kernels.push_back(catalog::kNormTotals.code(dtype, static_cast<int>(op)));
    }
  }
  for (int dtype = 0; dtype < kDTypeCount; ++dtype) {
    if (is_basic(static_cast<DType>(dtype)))
      kernels.push_back(catalog::kCopyMany.code(static_cast<DType>(dtype)));
  }
  expect_compiles(kernels);
}

TEST(CudaCompile, KernelsAlongAxes) {
  using enum kernels::ReduceOp;
  const auto number = [](kernels::ReduceOp op) { return static_cast<int>(op); };
  Kernels kernels;
  for (const DType dtype : {kBool, kInt16, kInt64, kFloat16, kFloat32, kFloat64}) {
    const DType wide = is_floating(dtype) ? math_dtype(dtype) : kInt64;
    const int width = std::min(pack_width(dtype), 8);
    kernels.push_back(catalog::kReduce.code(wide, dtype, number(kSum), width, true));
    kernels.push_back(catalog::kReduce.code(wide, dtype, number(kProd), 1, false));
    kernels.push_back(catalog::kReduce.code(dtype, dtype, number(kMax), width, false));
    kernels.push_back(catalog::kReduce.code(dtype, wide, number(kMin), 1, false));
    kernels.push_back(catalog::kArgReduce.code(dtype));
    kernels.push_back(catalog::kSort.code(dtype));
    kernels.push_back(catalog::kMerge.code(dtype));
    kernels.push_back(catalog::kPick.code(dtype));
    kernels.push_back(catalog::kSelect.code(dtype));
  }
  for (const DType dtype : {kInt64, kBFloat16, kFloat32, kFloat64}) {
    kernels.push_back(catalog::kScan.code(dtype, number(kSum)));
    kernels.push_back(catalog::kScan.code(dtype, number(kProd)));
  }
  expect_compiles(kernels);
}

TEST(CudaCompile, Bags) {
  expect_compiles({catalog::kCtcScores.code(kBFloat16), catalog::kCtcShares.code(kFloat64)});
  expect_compiles(
      {catalog::kDistances.code(kFloat32, true), catalog::kSumDifferences.code(kFloat64, false)});
  expect_compiles({catalog::kReduceBags.code(kBFloat16, false),
                   catalog::kReduceBags.code(kFloat64, false),
                   catalog::kReduceBags.code(kFloat32, true)});
}

TEST(CudaCompile, GridSample) {
  expect_compiles({catalog::kGridSample.code(kFloat16, 2, 2, false),
                   catalog::kGridSample.code(kFloat32, 2, 4, true),
                   catalog::kGridSample.code(kFloat64, 3, 1, true)});
}

TEST(CudaCompile, RareScansAndScatters) {
  using enum kernels::ReduceOp;
  expect_compiles(
      {catalog::kLogScan.code(kFloat16), catalog::kRunningExtreme.code(kInt16, true),
       catalog::kRunningExtreme.code(kBFloat16, false),
       catalog::kReduce.code(kFloat32, kBFloat16, static_cast<int>(kSumSquares), 8, true),
       catalog::kScatterReduce.code(kFloat32, static_cast<int>(kMax)),
       catalog::kScatterReduce.code(kFloat64, static_cast<int>(kProd)),
       catalog::kScatterReduce.code(kInt64, static_cast<int>(kMin))});
}

TEST(CudaCompile, SortingAndSearching) {
  Kernels kernels{catalog::kListNonzero.code(0), catalog::kListNonzero.code(2)};
  for (const DType dtype : {kBool, kFloat16, kFloat64}) {
    kernels.insert(kernels.end(),
                   {catalog::kSortTiles.code(dtype), catalog::kCountDigits.code(dtype),
                    catalog::kMoveByDigit.code(dtype), catalog::kSelectRank.code(dtype),
                    catalog::kSelectLong.code(dtype), catalog::kSearchSorted.code(dtype),
                    catalog::kHistogram.code(dtype)});
  }
  expect_compiles(kernels);
}

TEST(CudaCompile, AroundTheSolvers) {
  expect_compiles({catalog::kListAddresses.code(), catalog::kPivotOrder.code()});
}

TEST(CudaCompile, Segments) {
  using enum kernels::ReduceOp;
  expect_compiles({catalog::kReduceSegments.code(kBFloat16, static_cast<int>(kSum), kWarpSize),
                   catalog::kReduceSegments.code(kFloat64, static_cast<int>(kMax), 1)});
}

TEST(CudaCompile, Detection) {
  using enum detection::Job;
  Kernels kernels{catalog::kFindOverlaps.code(kFloat32), catalog::kSweepOverlaps.code()};
  for (const auto job : {kAlign, kAlignGrad, kFindLargest, kDeform, kOffsetGrad})
    kernels.push_back(catalog::kSampleImage.code(kFloat32, static_cast<int>(job), false));
  kernels.push_back(catalog::kSampleImage.code(kFloat64, static_cast<int>(kDeformGrad), true));
  expect_compiles(kernels);
}

TEST(CudaCompile, Indexing) {
  Kernels kernels{catalog::kArmGuard.code(),
                  catalog::kClearFaults.code(),
                  catalog::kCheckIndex.code(),
                  catalog::kGather.code(kInt8, 1, 16),
                  catalog::kCheckedGather.code(kInt32),
                  catalog::kGather.code(kInt64, kMaxIndices, 1),
                  catalog::kScatter.code(kInt16, kInt16, 2, false),
                  catalog::kScatter.code(kFloat32, kBFloat16, 1, true),
                  catalog::kAddInFloat.code(kBFloat16, kBFloat16, 1),
                  catalog::kAddInFloat.code(kFloat16, kFloat32, 2)};
  for (const DType dtype : kAll) {
    if (!is_16bit_float(dtype)) kernels.push_back(catalog::kScatter.code(dtype, dtype, 1, true));
  }
  kernels.push_back(catalog::kListTargets.code(2));
  kernels.push_back(catalog::kScatterInOrder.code(kInt16, kInt16, false));
  kernels.push_back(catalog::kScatterInOrder.code(kFloat16, kFloat32, true));
  for (const DType dtype : {kBool, kBFloat16, kFloat64})
    kernels.push_back(catalog::kScatterInOrder.code(dtype, dtype, true));
  expect_compiles(kernels);
}

TEST(CudaCompile, LayerNorm) {
  expect_compiles({catalog::kLayerNorm.code(kBFloat16, kFloat32, kFloat32, kBFloat16, 4, 6, true),
                   catalog::kLayerNorm.code(kFloat32, kFloat16, kFloat32, kFloat16, 8, 0, false),
                   catalog::kLayerNorm.code(kFloat64, kFloat64, kFloat64, kFloat64, 1, 3, false),
                   catalog::kLayerNormGrad.code(kBFloat16, kFloat32, kFloat32, 4, 3, true),
                   catalog::kLayerNormGrad.code(kFloat16, kFloat16, kFloat16, 1, 2, false),
                   catalog::kLayerNormGrad.code(kFloat64, kFloat64, kFloat64, 2, 0, false),
                   catalog::kAddPartials.code(kBFloat16), catalog::kAddPartials.code(kFloat64)});
}

TEST(CudaCompile, KernelsOverAVocabulary) {
  Kernels kernels{catalog::kFindRowStarts.code()};
  for (const DType dtype : {kBFloat16, kFloat64}) {
    const bool flag = dtype == kFloat64;
    kernels.push_back(catalog::kCrossEntropy.code(math_dtype(dtype), dtype, flag));
    kernels.push_back(catalog::kCrossEntropyGrad.code(dtype, dtype, flag));
    kernels.push_back(catalog::kSoftmax.long_rows.code(math_dtype(dtype), dtype, flag));
    kernels.push_back(catalog::kSoftmaxGrad.long_rows.code(dtype, math_dtype(dtype), flag));
    kernels.push_back(catalog::kAddChunks.code(dtype, flag ? 1 : 8));
    kernels.push_back(catalog::kEmbeddingGrad.code(dtype, flag ? 1 : 8));
  }
  expect_compiles(kernels);
}

TEST(CudaCompile, CopiesOfMisalignedRows) {
  expect_compiles({catalog::kCopyRows.code(kInt16), catalog::kCopyRows.code(kInt32)});
}

TEST(CudaCompile, DepthwiseConvolutions) {
  expect_compiles({catalog::kDepthwise.code(kBFloat16, 3, 3, 1, false),
                   catalog::kDepthwise.code(kFloat16, 1, 4, 1, true),
                   catalog::kDepthwise.code(kFloat32, 5, 5, 2, true),
                   catalog::kDepthwiseWeightGrad.code(kFloat16, 3, 3, 2),
                   catalog::kDepthwiseWeightGrad.code(kFloat32, 1, 9, 1),
                   catalog::kDepthwiseWeightGrad.code(kFloat32, 7, 7, 1)});
}

TEST(CudaCompile, ConvolutionEpilogues) {
  expect_compiles({kConvEpilogue.code(kBFloat16, 8), kConvEpilogue.code(kFloat16, 1),
                   kConvEpilogue.code(kFloat32, 4), kConvEpilogue.code(kFloat64, 2),
                   kScaleWeight.code(kFloat16, 8), kScaleWeight.code(kFloat32, 1)});
}

TEST(CudaCompile, Resampling) {
  expect_compiles({catalog::kResample.code(kBFloat16, 8), catalog::kResample.code(kFloat64, 1)});
}

TEST(CudaCompile, RecurrentCells) {
  Kernels kernels;
  for (int mode = 0; mode <= static_cast<int>(recurrent::Mode::kLstm); ++mode) {
    for (const DType dtype : {kBFloat16, kFloat64}) {
      kernels.push_back(catalog::kRecurrentCell.code(dtype, mode, false));
      kernels.push_back(catalog::kRecurrentCell.code(dtype, mode, true));
    }
  }
  expect_compiles(kernels);
}

TEST(CudaCompile, CopiesOfWindows) {
  expect_compiles({catalog::kSpreadWindows.code(kInt16), catalog::kSpreadWindows.code(kInt32)});
}

TEST(CudaCompile, Generators) {
  using enum random::Distribution;
  Kernels kernels;
  for (const DType dtype : kAll) {
    kernels.push_back(catalog::kArange.code(dtype));
    kernels.push_back(catalog::kRandom.code(dtype, kFloat32, static_cast<int>(kBernoulli), 0));
    kernels.push_back(catalog::kRandom.code(dtype, kInt64, static_cast<int>(kInteger), 0));
  }
  for (const DType dtype : kFloats) {
    kernels.push_back(
        catalog::kRandom.code(dtype, math_dtype(dtype), static_cast<int>(kUniform), 0));
    kernels.push_back(
        catalog::kRandom.code(dtype, math_dtype(dtype), static_cast<int>(kNormal), 0));
    kernels.push_back(
        catalog::kRandom.code(dtype, math_dtype(dtype), static_cast<int>(kNormal), 1));
  }
  expect_compiles(kernels);
}

TEST(CudaCompile, ADeviceNewerThanTheCompilerGetsPtx) {
  const CompiledModule module = compile(Kernels{catalog::kCheckIndex.code()}, 990);
  EXPECT_THAT(module.image, testing::HasSubstr(".entry " + module.symbols.front()));
}

TEST(CudaCompile, AnErrorCarriesTheCompilersLog) {
  const Kernels kernels{{"sort.cuh", "sort_groups<no_such_type>", ""}};
  EXPECT_THAT([&] { compile(kernels, kHopper); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("\"no_such_type\" is undefined")));
}

TEST(CudaCompile, TheKeyTellsKernelsAndArchitecturesApart) {
  const auto add = [](uint8_t immediate_mask) {
    return pointwise(PointwiseOp::add, kFloat32, kFloat32, {kFloat32}, {}, immediate_mask);
  };
  const std::set<std::string> keys{
      compilation_key(add(1), kHopper), compilation_key(add(2), kHopper),
      compilation_key(add(1), kTuring), compilation_key(catalog::kSort.code(kFloat32), kHopper),
      compilation_key(catalog::kSort.code(kFloat64), kHopper)};
  EXPECT_EQ(keys.size(), 5);
}

}  // namespace
}  // namespace oneflow::cuda
