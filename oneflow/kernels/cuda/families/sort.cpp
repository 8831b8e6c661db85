#include <algorithm>
#include <bit>
#include <limits>

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/reduce.h"
#include "oneflow/kernels/cuda/families/runs.h"
#include "oneflow/kernels/cuda/families/scan.h"
#include "oneflow/kernels/cuda/families/select_long.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::cuda {
namespace {

// The first launch costs each thread this many comparisons; each doubling after it, one launch.
constexpr int64_t kFirstGroup = 64;
// Shorter rows are sorted as quickly as their first elements are selected.
constexpr int64_t kLongestSorted = 512;
// Each place that is picked costs a pass over the row.
constexpr int64_t kMostPicked = 8;
// From these on, the candidates of each chunk would be a large part of a long row.
constexpr int64_t kManyKept = 128;
constexpr int64_t kLongRow = 65536;

// Up to this many elements for each byte of one, merging takes fewer launches than digits do.
constexpr int64_t kMergedPerByte = 32768;

// Rows of values, with the positions that they came from.
struct Rows {
  void* values;
  Long* indices;
  int64_t length;
};

Rows scratch_rows(vm::KernelContext& context, int64_t length) {
  const vm::Operand& input = context.operands[2];
  const int64_t count = input.shape[0] * length;
  return {context.scratch(count * item_size(input.dtype)),
          static_cast<Long*>(context.scratch(count * sizeof(Long))), length};
}

// Shortens the rows to candidates for the first places, for as long as that at least halves them.
Rows select(vm::KernelContext& context, int64_t kept, bool descending) {
  const vm::Operand& input = context.operands[2];
  Rows rows{input.data, nullptr, input.shape[1]};
  if (kept >= kManyKept && rows.length >= std::max(kLongRow, 2 * kept)) {
    rows = scratch_rows(context, kept);
    SelectLongParams params{};
    params.values = rows.values;
    params.indices = rows.indices;
    params.kept = kept;
    params.descending = descending;
    select_from_long_rows(context, input, params);
  }
  while (rows.length > kLongestSorted) {
    const int64_t chunks = ceil_div(rows.length, kSelectChunk);
    if (2 * chunks * kept > rows.length) break;
    const Rows chosen = scratch_rows(context, chunks * kept);
    catalog::kSelect.launch(context, {input.shape[0] * chunks},
                            {chosen.values, chosen.indices, rows.values, rows.indices, rows.length,
                             Divisor::of(chunks), static_cast<int>(kept), descending},
                            input.dtype);
    rows = chosen;
  }
  return rows;
}

void sort_by_merging(vm::KernelContext& context, const Rows& result, Rows rows, bool descending) {
  const vm::Operand& values = context.operands[0];
  const int64_t length = rows.length;
  int merges = 0;
  while (kFirstGroup << merges < length) ++merges;

  // Launches write these two in turn, and the last one writes the result.
  Rows turns[2] = {result, {}};
  if (merges > 0) turns[1] = scratch_rows(context, length);
  if (merges > 1 && result.length < length) turns[0] = scratch_rows(context, length);
  for (int pass = 0; pass <= merges; ++pass) {
    const Rows& to = pass == merges ? result : turns[(merges - pass) % 2];
    const auto group =
        std::min(kFirstGroup << pass, static_cast<int64_t>(std::bit_ceil<uint64_t>(length)));
    const int64_t threads = pass == 0 ? ceil_div(length, group) * group : length;
    (pass == 0 ? catalog::kSort : catalog::kMerge)
        .launch(context, grid_for(values.shape[0] * threads),
                {to.values, to.indices, rows.values, rows.indices, values.shape[0], length,
                 Divisor::of(threads), group, to.length, descending, nullptr},
                values.dtype);
    rows = to;
  }
}

void sort_in_tiles(vm::KernelContext& context, const Rows& result, const Rows& rows,
                   bool descending) {
  const vm::Operand& input = context.operands[2];
  const int64_t count = input.shape[0];
  const int64_t per_tile = std::min(
      kRadixTile / rows.length, ceil_div(count, int64_t{4} * stream_of(context).multiprocessors()));
  catalog::kSortTiles.launch(
      context, {ceil_div(count, per_tile)},
      {result.values, result.indices, rows.values, rows.indices, count, Divisor::of(rows.length),
       result.length, static_cast<int>(per_tile), descending},
      input.dtype);
}

// The least and the greatest of the input's integers.
const void* ends_of(vm::KernelContext& context, vm::Operand input) {
  const size_t bytes = item_size(input.dtype);
  auto* ends = static_cast<std::byte*>(context.scratch(2 * bytes));
  input.shape = {input.numel()};
  input.strides = {1};
  vm::Operand end = input;
  end.shape = {1};
  end.data = ends;
  reduce_elements(context, end, input, {kernels::ReduceOp::kMin});
  end.data = ends + bytes;
  reduce_elements(context, end, input, {kernels::ReduceOp::kMax});
  return ends;
}

void sort_by_digits(vm::KernelContext& context, const Rows& result, const Rows& rows,
                    bool descending) {
  const vm::Operand& input = context.operands[2];
  const auto bytes = static_cast<int>(item_size(input.dtype));
  const int64_t count = input.shape[0] * rows.length;
  const int64_t tiles = ceil_div(rows.length, kRadixTile);
  const Grid grid{input.shape[0] * tiles};
  const bool wide = input.shape[1] > std::numeric_limits<uint32_t>::max();
  const auto new_turn = [&] {
    return RadixRows{context.scratch(count * bytes),
                     result.indices != nullptr ? context.scratch(count * (wide ? 8 : 4)) : nullptr};
  };
  RadixParams params{};
  params.input = {rows.values, rows.indices};
  params.result = params.turns[0] = {result.values, result.indices};
  if (bytes > 1) params.turns[1] = new_turn();
  if (bytes > 2 && result.length < rows.length) params.turns[0] = new_turn();
  if (bytes > 2 && !is_floating(input.dtype)) params.ends = ends_of(context, input);
  params.counts = static_cast<Long*>(context.scratch(grid.x * kThreads * sizeof(Long)));
  params.length = rows.length;
  params.kept = result.length;
  params.tiles = Divisor::of(tiles);
  params.descending = descending;
  params.has_wide_turns = wide;
  for (; params.byte < bytes; ++params.byte) {
    catalog::kCountDigits.launch(context, grid, params, input.dtype);
    accumulate_counts(context, params.counts, {input.shape[0], tiles, kThreads});
    catalog::kMoveByDigit.launch(context, grid, params, input.dtype);
  }
}

void sort(vm::KernelContext& context) {
  const vm::Operand& values = context.operands[0];
  const Rows result{values.data, context.operands[1].as<Long>(), values.shape[1]};
  const bool descending = context.attrs<kernels::SortAttrs>().descending;
  const vm::Operand& input = context.operands[2];
  const int64_t length = input.shape[1];
  if (result.indices == nullptr)
    return sort_by_digits(context, result, {input.data, nullptr, length}, descending);
  if (length <= kSelectChunk && result.length <= std::min(length / 4, kMostPicked)) {
    const Runs runs = held_rows(input.shape[0], length, kSelectItems);
    return catalog::kPick.launch(context, grid_for(runs),
                                 {result.values, result.indices, input.data, runs,
                                  static_cast<int>(result.length), descending},
                                 input.dtype);
  }
  const Rows rows = select(context, result.length, descending);
  if (rows.length > kFirstGroup && rows.length <= kRadixTile)
    return sort_in_tiles(context, result, rows, descending);
  const bool is_small = values.shape[0] * rows.length <=
                        kMergedPerByte * static_cast<int64_t>(item_size(values.dtype));
  if (rows.length <= kFirstGroup || is_small)
    return sort_by_merging(context, result, rows, descending);
  sort_by_digits(context, result, rows, descending);
}

const vm::KernelRegistration sort_kernel(DeviceType::kCuda, kernels::kSort, sort);

}  // namespace
}  // namespace oneflow::cuda
