#pragma once

// Every kernel of device/, except those that take a generated formula or loop. The host code
// launches them through this list, and the tests compile them through it.

#include "oneflow/kernels/cuda/compilation/launcher.h"
#include "oneflow/kernels/cuda/device/bags.cuh"
#include "oneflow/kernels/cuda/device/batch_norm.cuh"
#include "oneflow/kernels/cuda/device/cross_entropy.cuh"
#include "oneflow/kernels/cuda/device/ctc.cuh"
#include "oneflow/kernels/cuda/device/depthwise.cuh"
#include "oneflow/kernels/cuda/device/detection.cuh"
#include "oneflow/kernels/cuda/device/distances.cuh"
#include "oneflow/kernels/cuda/device/embedding.cuh"
#include "oneflow/kernels/cuda/device/generate.cuh"
#include "oneflow/kernels/cuda/device/grid_sample.cuh"
#include "oneflow/kernels/cuda/device/index.cuh"
#include "oneflow/kernels/cuda/device/layer_norm.cuh"
#include "oneflow/kernels/cuda/device/linalg.cuh"
#include "oneflow/kernels/cuda/device/loops.cuh"
#include "oneflow/kernels/cuda/device/optimizer.cuh"
#include "oneflow/kernels/cuda/device/pool.cuh"
#include "oneflow/kernels/cuda/device/radix_sort.cuh"
#include "oneflow/kernels/cuda/device/recurrent.cuh"
#include "oneflow/kernels/cuda/device/reduce.cuh"
#include "oneflow/kernels/cuda/device/resample.cuh"
#include "oneflow/kernels/cuda/device/scan.cuh"
#include "oneflow/kernels/cuda/device/scatter_reduce.cuh"
#include "oneflow/kernels/cuda/device/search.cuh"
#include "oneflow/kernels/cuda/device/segment.cuh"
#include "oneflow/kernels/cuda/device/select.cuh"
#include "oneflow/kernels/cuda/device/select_long.cuh"
#include "oneflow/kernels/cuda/device/softmax.cuh"
#include "oneflow/kernels/cuda/device/sort.cuh"
#include "oneflow/kernels/cuda/device/sweep.cuh"
#include "oneflow/kernels/cuda/device/windows.cuh"

namespace oneflow::cuda::catalog {

// Arguments: dtype, whether it finds the winners.
inline constexpr KernelTemplate<BagParams, DType, bool> kReduceBags{"bags.cuh", "reduce_bags"};

// Arguments: dtype, pack width, channels-last, BatchNormPhase (for the gradient, plus kGated).
template <class Params>
using BatchNormKernel = KernelTemplate<Params, DType, int, bool, int>;
inline constexpr BatchNormKernel<BatchNormParams> kBatchNorm{"batch_norm.cuh", "batch_norm"};
inline constexpr BatchNormKernel<BatchNormGradParams> kBatchNormGrad{"batch_norm.cuh",
                                                                     "batch_norm_grad"};

// Arguments: dtype, whether it smooths the labels.
using CrossEntropyKernel = KernelTemplate<CrossEntropyParams, DType, DType, bool>;
inline constexpr CrossEntropyKernel kCrossEntropy{"cross_entropy.cuh", "cross_entropy"};
inline constexpr CrossEntropyKernel kCrossEntropyGrad{"cross_entropy.cuh", "cross_entropy_grad"};

inline constexpr KernelTemplate<CtcParams, DType> kCtcScores{"ctc.cuh", "ctc_scores"};
inline constexpr KernelTemplate<CtcParams, DType> kCtcShares{"ctc.cuh", "ctc_shares"};

// Arguments: dtype, the window's height and width, the stride, and whether the result is the
// input's gradient.
inline constexpr KernelTemplate<DepthwiseParams, DType, int, int, int, bool> kDepthwise{
    "depthwise.cuh", "depthwise"};
inline constexpr KernelTemplate<DepthwiseParams, DType, int, int, int> kDepthwiseWeightGrad{
    "depthwise.cuh", "depthwise_weight_grad"};

// Arguments: dtype, detection::Job, whether a thread takes a whole lane.
inline constexpr KernelTemplate<detection::Work, DType, int, bool> kSampleImage{"detection.cuh",
                                                                                "sample_image"};
inline constexpr KernelTemplate<SuppressionParams, DType> kFindOverlaps{"detection.cuh",
                                                                        "find_overlaps"};
inline constexpr KernelTemplate<SuppressionParams> kSweepOverlaps{"detection.cuh",
                                                                  "sweep_overlaps"};

// Arguments: dtype, whether the distance is Euclid's.
using DistanceKernel = KernelTemplate<DistanceParams, DType, bool>;
inline constexpr DistanceKernel kDistances{"distances.cuh", "distances"};
inline constexpr DistanceKernel kSumDifferences{"distances.cuh", "sum_differences"};

inline constexpr KernelTemplate<EmbeddingGradParams> kFindRowStarts{"embedding.cuh",
                                                                    "find_row_starts"};
// Arguments: dtype, pack width.
using EmbeddingKernel = KernelTemplate<EmbeddingGradParams, DType, int>;
inline constexpr EmbeddingKernel kAddChunks{"embedding.cuh", "add_chunks"};
inline constexpr EmbeddingKernel kEmbeddingGrad{"embedding.cuh", "embedding_grad"};

inline constexpr KernelTemplate<ArangeParams, DType> kArange{"generate.cuh", "arange"};
// Arguments: the output's dtype, the samples' dtype, random::Distribution, whether it has a window.
inline constexpr KernelTemplate<RandomParams, DType, DType, int, int> kRandom{"generate.cuh",
                                                                              "fill_random"};

// Arguments: dtype, the number of spatial axes, grid::Mode, whether it is the gradient.
inline constexpr KernelTemplate<GridSampleParams, DType, int, int, bool> kGridSample{
    "grid_sample.cuh", "grid_sample"};

inline constexpr KernelTemplate<ArmGuardParams> kArmGuard{"index.cuh", "arm_guard"};
inline constexpr KernelTemplate<ClearFaultsParams> kClearFaults{"index.cuh", "clear_faults"};
inline constexpr KernelTemplate<CheckedGatherParams, DType> kCheckedGather{"index.cuh",
                                                                           "checked_gather"};
inline constexpr KernelTemplate<CheckIndexParams> kCheckIndex{"index.cuh", "check_index"};
// Arguments: dtype, the number of indices, pack width.
inline constexpr KernelTemplate<IndexParams, DType, int, int> kGather{"index.cuh", "gather"};
// Arguments: the destination's dtype, the values', the number of indices, whether it adds.
inline constexpr KernelTemplate<IndexParams, DType, DType, int, bool> kScatter{"index.cuh",
                                                                               "scatter"};
inline constexpr KernelTemplate<AddInFloatParams, DType, DType, int> kAddInFloat{"index.cuh",
                                                                                 "add_in_float"};
// Arguments: the number of indices.
inline constexpr KernelTemplate<OrderedScatterParams, int> kListTargets{"index.cuh",
                                                                        "list_targets"};
// Arguments: the destination's dtype, the values', whether it adds.
inline constexpr KernelTemplate<OrderedScatterParams, DType, DType, bool> kScatterInOrder{
    "index.cuh", "scatter_in_order"};

// Arguments: the dtypes of the output (or its gradient), the input, the parameters and, forward
// only, the addend; pack width, packs per thread, whether there is an addend.
inline constexpr KernelTemplate<LayerNormParams, DType, DType, DType, DType, int, int, bool>
    kLayerNorm{"layer_norm.cuh", "layer_norm"};
inline constexpr KernelTemplate<LayerNormGradParams, DType, DType, DType, int, int, bool>
    kLayerNormGrad{"layer_norm.cuh", "layer_norm_grad"};
inline constexpr KernelTemplate<AddPartialsParams, DType> kAddPartials{"layer_norm.cuh",
                                                                       "add_partials"};

inline constexpr KernelTemplate<AddressesParams> kListAddresses{"linalg.cuh", "list_addresses"};
inline constexpr KernelTemplate<PivotOrderParams> kPivotOrder{"linalg.cuh", "pivot_order"};

inline constexpr KernelTemplate<SgdParams, DType> kSgd{"optimizer.cuh", "sgd"};
inline constexpr KernelTemplate<AdamParams, DType> kAdam{"optimizer.cuh", "adam"};
inline constexpr KernelTemplate<CopyManyParams, DType> kCopyMany{"optimizer.cuh", "copy_many"};
inline constexpr KernelTemplate<ScaleManyParams, DType> kScaleMany{"optimizer.cuh", "scale_many"};
inline constexpr KernelTemplate<ClampManyParams, DType> kClampMany{"optimizer.cuh", "clamp_many"};
// Arguments: dtype, ReduceOp.
using NormKernel = KernelTemplate<NormManyParams, DType, int>;
inline constexpr NormKernel kNormPieces{"optimizer.cuh", "norm_pieces"};
inline constexpr NormKernel kNormTotals{"optimizer.cuh", "norm_totals"};

// Arguments: dtype, pack width.
using PoolKernel = KernelTemplate<PoolParams, DType, int>;
inline constexpr PoolKernel kMaxPool{"pool.cuh", "max_pool"};
inline constexpr PoolKernel kMaxPoolGrad{"pool.cuh", "max_pool_grad"};
inline constexpr PoolKernel kAvgPool{"pool.cuh", "avg_pool"};
inline constexpr PoolKernel kAvgPoolGrad{"pool.cuh", "avg_pool_grad"};

// Arguments: dtype, recurrent::Mode, whether it is the gradient.
inline constexpr KernelTemplate<CellParams, DType, int, bool> kRecurrentCell{"recurrent.cuh",
                                                                             "recurrent_cell"};

// Arguments: the output's dtype, the input's, ReduceOp, pack width, whether packs lie across runs.
inline constexpr KernelTemplate<ReduceParams, DType, DType, int, int, bool> kReduce{"reduce.cuh",
                                                                                    "reduce"};
inline constexpr KernelTemplate<FinishColumnsParams, DType, DType, int> kFinishColumns{
    "loops.cuh", "finish_columns"};
inline constexpr KernelTemplate<ArgReduceParams, DType> kArgReduce{"reduce.cuh", "arg_reduce"};

// Arguments: dtype, pack width.
inline constexpr KernelTemplate<ResampleParams, DType, int> kResample{"resample.cuh", "resample"};

// Arguments: dtype, ReduceOp.
inline constexpr KernelTemplate<ScanParams, DType, int> kScan{"scan.cuh", "scan"};
inline constexpr KernelTemplate<ScanParams, DType> kLogScan{"scan.cuh", "log_scan"};
inline constexpr KernelTemplate<ScatterReduceParams, DType, int> kScatterReduce{
    "scatter_reduce.cuh", "scatter_reduce"};
// Arguments: dtype, whether it keeps the largest.
inline constexpr KernelTemplate<ScanParams, DType, bool> kRunningExtreme{"scan.cuh",
                                                                         "running_extreme"};

// Arguments: the bytes of an element that it packs, or 0.
inline constexpr KernelTemplate<NonzeroParams, int> kListNonzero{"search.cuh", "list_nonzero"};
inline constexpr KernelTemplate<SearchParams, DType> kSearchSorted{"search.cuh", "search_sorted"};
inline constexpr KernelTemplate<HistogramParams, DType> kHistogram{"search.cuh", "histogram"};

// Arguments: dtype, ReduceOp, the threads that share a result.
inline constexpr KernelTemplate<SegmentParams, DType, int, int> kReduceSegments{"segment.cuh",
                                                                                "reduce_segments"};

// Arguments: the result's dtype, the source's, for short rows the pack width, logarithmic.
struct SoftmaxKernels {
  KernelTemplate<SoftmaxParams, DType, DType, int, bool> short_rows;
  KernelTemplate<SoftmaxParams, DType, DType, bool> long_rows;
  KernelTemplate<SoftmaxParams, DType, DType, bool> strided;
};
inline constexpr SoftmaxKernels kSoftmax{{"softmax.cuh", "short_softmax"},
                                         {"softmax.cuh", "long_softmax"},
                                         {"softmax.cuh", "strided_softmax"}};
inline constexpr SoftmaxKernels kSoftmaxGrad{{"softmax.cuh", "short_softmax_grad"},
                                             {"softmax.cuh", "long_softmax_grad"},
                                             {"softmax.cuh", "strided_softmax_grad"}};

inline constexpr KernelTemplate<SortParams, DType> kSort{"sort.cuh", "sort_groups"};
inline constexpr KernelTemplate<SortParams, DType> kMerge{"sort.cuh", "merge_groups"};
inline constexpr KernelTemplate<PickParams, DType> kPick{"select.cuh", "pick_first"};
inline constexpr KernelTemplate<SelectParams, DType> kSelect{"select.cuh", "select_first"};
inline constexpr KernelTemplate<SelectRankParams, DType> kSelectRank{"select.cuh", "select_rank"};
inline constexpr KernelTemplate<SelectLongParams, DType> kSelectLong{"select_long.cuh",
                                                                     "select_long"};
inline constexpr KernelTemplate<SortTilesParams, DType> kSortTiles{"radix_sort.cuh", "sort_tiles"};
inline constexpr KernelTemplate<RadixParams, DType> kCountDigits{"radix_sort.cuh", "count_digits"};
inline constexpr KernelTemplate<RadixParams, DType> kMoveByDigit{"radix_sort.cuh", "move_by_digit"};

inline constexpr KernelTemplate<CopyRowsParams, DType> kCopyRows{"sweep.cuh", "copy_rows"};

inline constexpr KernelTemplate<SpreadWindowsParams, DType> kSpreadWindows{"windows.cuh",
                                                                           "spread_windows"};

}  // namespace oneflow::cuda::catalog
