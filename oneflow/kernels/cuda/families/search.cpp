#include "oneflow/kernels/search.h"

#include <algorithm>
#include <bit>

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/scan.h"
#include "oneflow/kernels/cuda/families/select_long.h"

namespace oneflow::cuda {
namespace {

void nonzero(vm::KernelContext& context) {
  const vm::Operand& output = context.operands[0];
  const vm::Operand& mask = context.operands[1];
  NonzeroParams params{};
  const bool packs = context.operands.size() > 2;
  const int bytes = packs ? static_cast<int>(item_size(output.dtype)) : 0;
  params.mask = mask.as<bool>();
  params.source = packs ? context.operands[2].data : nullptr;
  params.count = mask.numel();
  params.rows = output.shape[0];
  params.row_stride = output.strides[0];
  params.column_stride = packs ? 0 : output.strides[1];
  params.rank = mask.rank();
  for (int axis = 0; axis < mask.rank(); ++axis) params.sizes[axis] = Divisor::of(mask.shape[axis]);
  const Grid grid = grid_for(ceil_div(params.count, kMaskItems));
  if (grid.x > 1) {
    params.counts = static_cast<Long*>(context.scratch(grid.x * sizeof(Long)));
    catalog::kListNonzero.launch(context, grid, params, 0);
    accumulate_counts(context, params.counts, {1, grid.x, 1});
  }
  params.output = output.data;
  catalog::kListNonzero.launch(context, grid, params, bytes);
}

void search_sorted(vm::KernelContext& context) {
  const vm::Operand& places = context.operands[0];
  const vm::Operand& sequences = context.operands[1];
  const SearchParams params{.places = places.data,
                            .sequences = sequences.data,
                            .values = context.operands[2].data,
                            .total = places.numel(),
                            .count = Divisor::of(places.shape[1]),
                            .length = sequences.shape[1],
                            .right = context.attrs<kernels::SearchAttrs>().right,
                            .narrow = places.dtype == DType::kInt32};
  catalog::kSearchSorted.launch(context, grid_for(params.total), params, sequences.dtype);
}

void histogram(vm::KernelContext& context) {
  constexpr int64_t kFewestPerThread = 16;
  constexpr int64_t kBlocksPerMultiprocessor = 6;
  const vm::Operand& values = context.operands[1];
  const HistogramParams params{context.operands[0].as<unsigned long long>(), values.data,
                               static_cast<double*>(data_or_null(context.operands[2])),
                               values.numel(), context.operands[0].numel()};
  const int64_t blocks = std::min(grid_for(ceil_div(params.count, kFewestPerThread)).x,
                                  kBlocksPerMultiprocessor * stream_of(context).multiprocessors());
  catalog::kHistogram.launch(context, {blocks}, params, values.dtype);
}

void select(vm::KernelContext& context) {
  const vm::Operand& input = context.operands[2];
  const int64_t rows = input.shape[0];
  if (const int64_t length = input.shape[1]; length <= kThreads / 2) {
    const auto group = static_cast<int64_t>(std::bit_ceil<uint64_t>(length));
    return catalog::kSort.launch(
        context, grid_for(rows * group),
        {nullptr, context.operands[0].as<Long>(), input.data, nullptr, rows, length,
         Divisor::of(group), group, 0, false, context.operands[1].as<Long>()},
        input.dtype);
  }
  // Up to this length, a block for each row is quicker.
  constexpr int64_t kLengthPerRow = 4096;
  if (input.shape[1] > std::clamp<int64_t>(rows, 8, 1024) * kLengthPerRow) {
    SelectLongParams params{};
    params.indices = context.operands[0].as<Long>();
    params.ranks = context.operands[1].as<Long>();
    return select_from_long_rows(context, input, params);
  }
  catalog::kSelectRank.launch(
      context, {rows},
      {context.operands[0].as<Long>(), context.operands[1].as<Long>(), input.data, input.shape[1]},
      input.dtype);
}

const vm::KernelRegistration nonzero_kernel(DeviceType::kCuda, kernels::kNonzero, nonzero);
const vm::KernelRegistration compact_kernel(DeviceType::kCuda, kernels::kCompact, nonzero);
const vm::KernelRegistration search_kernel(DeviceType::kCuda, kernels::kSearchSorted,
                                           search_sorted);
const vm::KernelRegistration histogram_kernel(DeviceType::kCuda, kernels::kHistogram, histogram);
const vm::KernelRegistration select_kernel(DeviceType::kCuda, kernels::kSelect, select);

}  // namespace
}  // namespace oneflow::cuda
