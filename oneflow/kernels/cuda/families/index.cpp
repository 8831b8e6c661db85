#include "oneflow/kernels/index.h"

#include <bit>
#include <cstddef>
#include <utility>

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/axes.h"
#include "oneflow/kernels/cuda/families/pointwise.h"
#include "oneflow/kernels/reduce.h"
#include "oneflow/vm/nested_launch.h"

namespace oneflow::cuda {
namespace {

static_assert(kMaxIndices == kMaxDims);
static_assert(offsetof(FaultRecord, value) == 0 && offsetof(FaultRecord, failed) == sizeof(Long));

IndexCheck begin_check(vm::KernelContext& context) {
  CudaFaultBoard* board = stream_of(context).fault_board();
  OF_ASSERT(board != nullptr && context.fault_slot >= 0);
  if (const uint64_t stale = board->stale_bits(); stale != 0) {
    catalog::kClearFaults.launch(context, {}, {board->failed_bits(), stale});
    board->mark_cleared(stale);
  }
  const auto range = context.attrs<vm::IndexRange>();
  return {.lowest = range.allow_negative ? -range.size : 0,
          .size = range.size,
          .failed_bits = board->failed_bits(),
          .own_bit = 1ULL << context.fault_slot,
          .record = reinterpret_cast<Long*>(board->device_record(context.fault_slot))};
}

template <bool kCopies>
void check_index(vm::KernelContext& context) {
  const CheckIndexParams params{context.operands[0].as<Long>(), context.operands[1].as<Long>(),
                                context.operands[1].numel(), begin_check(context), kCopies};
  catalog::kCheckIndex.launch(context, grid_for(ceil_div(params.count, kIndexRounds)), params);
}

// Moving an element needs only its size, so dtypes of one size share a kernel.
DType carrier_of(DType dtype) {
  switch (item_size(dtype)) {
    case 1:
      return DType::kInt8;
    case 2:
      return DType::kInt16;
    case 4:
      return DType::kInt32;
    default:
      return DType::kInt64;
  }
}

int index_count(const vm::KernelContext& context) {
  return static_cast<int>(context.operands.size()) - 2;
}

using IndexAxes = Axes<2 + kMaxIndices>;

IndexAxes index_axes(vm::KernelContext& context, const vm::Operand& plain,
                     const vm::Operand& indexed) {
  const auto indices = context.operands.subspan(2);
  IndexAxes axes;
  for (int axis = 0; axis < plain.rank(); ++axis) {
    IndexAxes::Strides strides{plain.strides[axis], indexed.strides[axis]};
    for (int k = 0; k < index_count(context); ++k) strides[2 + k] = indices[k].strides[axis];
    axes.add(plain.shape[axis], strides);
  }
  axes.coalesce();
  return axes;
}

// Whether a gather picks whole rows of aligned packs, as an embedding does.
bool gathers_packs(vm::KernelContext& context, const IndexAxes& axes, int width) {
  const auto attrs = context.attrs<kernels::IndexAttrs>();
  for (int k = 0; k < index_count(context); ++k) {
    if (axes[0].strides[2 + k] != 0 || attrs.index_strides[k] % width != 0) return false;
  }
  return axes.packs(width, 0) && axes.packs(width, 1) && is_aligned(context.operands[0].data) &&
         is_aligned(context.operands[1].data);
}

IndexParams index_params(vm::KernelContext& context, const vm::Operand& plain,
                         const vm::Operand& indexed, const IndexAxes& axes) {
  const auto attrs = context.attrs<kernels::IndexAttrs>();
  const auto indices = context.operands.subspan(2);
  IndexParams params{};
  params.plain = plain.data;
  params.indexed = indexed.data;
  params.first_limit = attrs.first_limit;
  params.count = axes.count();
  params.guard = guard_of(context);
  for (int k = 0; k < index_count(context); ++k) {
    params.indices[k] = indices[k].as<Long>();
    params.index_strides[k] = attrs.index_strides[k];
  }
  axes.describe(params.layout);
  return params;
}

void gather(vm::KernelContext& context) {
  const vm::Operand& output = context.operands[0];
  const vm::Operand& source = context.operands[1];
  IndexAxes axes = index_axes(context, output, source);
  const int widest = pack_width(output.dtype);
  const int width = gathers_packs(context, axes, widest) ? widest : 1;
  axes.pack(width);
  const IndexParams params = index_params(context, output, source, axes);
  const Grid grid = grid_for(ceil_div(params.count, width == 1 ? kIndexRounds : 1));
  catalog::kGather.launch(context, grid, params, carrier_of(output.dtype), index_count(context),
                          width);
}

void checked_gather(vm::KernelContext& context) {
  const vm::Operand& output = context.operands[0];
  const vm::Operand& source = context.operands[2];
  const vm::Operand& index = context.operands[3];
  Axes<3> axes;
  for (int axis = 0; axis < output.rank(); ++axis)
    axes.add(output.shape[axis], {output.strides[axis], source.strides[axis], index.strides[axis]});
  axes.coalesce();
  CheckedGatherParams params{.output = output.data,
                             .source = source.data,
                             .index = index.as<Long>(),
                             .zero = context.operands[1].as<Long>(),
                             .index_stride = context.operands[4].strides[0],
                             .count = axes.count(),
                             .check = begin_check(context),
                             .layout = {}};
  axes.describe(params.layout);
  catalog::kCheckedGather.launch(context, grid_for(ceil_div(params.count, kIndexRounds)), params,
                                 carrier_of(output.dtype));
}

// A stable sort brings the values for each element together, in the order of their positions.
OrderedScatterParams sort_by_target(vm::KernelContext& context, const IndexParams& scatter) {
  const auto new_list = [&] {
    return vm::Operand{.shape = {1, scatter.count, 1},
                       .strides = {scatter.count, 1, 1},
                       .dtype = DType::kInt64,
                       .data = context.scratch(scatter.count * sizeof(Long))};
  };
  const vm::Operand lists[] = {new_list(), new_list(), new_list()};
  const auto& [sorted, positions, targets] = lists;
  catalog::kListTargets.launch(context, grid_for(scatter.count),
                               {scatter, targets.as<Long>(), nullptr}, index_count(context));
  vm::NestedLaunch(context, lists, vm::Attributes(kernels::SortAttrs{})).run(kernels::kSort);
  return {scatter, sorted.as<Long>(), positions.as<Long>()};
}

// Fills in the two layouts, and returns the number of entries.
int64_t number_entries(const IndexAxes& axes, AddInFloatParams& params) {
  Axes<1> entries;
  int64_t count = 1;
  int64_t step = 1;
  params.numbering.rank = axes.rank();
  for (int i = 0; i < axes.rank(); step *= axes[i++].size) {
    IndexAxes::Strides strides = axes[i].strides;
    std::swap(strides[0], strides[1]);
    params.numbering.sizes[i] = Divisor::of(axes[i].size);
    if (kernels::is_along_rows(strides)) continue;
    params.numbering.strides[i][0] = step;
    params.numbering.strides[i][1] = count;
    entries.add(axes[i].size, {step});
    count *= axes[i].size;
  }
  entries.coalesce();
  entries.describe(params.entries);
  return count;
}

void add_in_float(vm::KernelContext& context, const IndexAxes& axes, const IndexParams& scatter) {
  AddInFloatParams params{};
  params.scatter = scatter;
  const auto launch = [&](AddPhase phase, int64_t threads) {
    params.phase = phase;
    params.threads = threads;
    catalog::kAddInFloat.launch(context, grid_for(threads), params, context.operands[0].dtype,
                                context.operands[1].dtype, index_count(context));
  };
  // Only axes along which the destination stands still can bring two values together.
  bool may_repeat = false;
  for (int i = 0; i < axes.rank(); ++i) may_repeat = may_repeat || axes[i].strides[1] == 0;
  if (!may_repeat) return launch(AddPhase::kStart, scatter.count);

  const int64_t entries = number_entries(axes, params);
  params.slot_bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(entries + entries / 2)));
  const int64_t slots = int64_t{1} << params.slot_bits;
  params.slots = static_cast<Long*>(context.scratch(slots * sizeof(Long)));
  params.is_shared = static_cast<bool*>(context.scratch(slots));
  params.slot_of = static_cast<Long*>(context.scratch(entries * sizeof(Long)));
  params.sums = static_cast<float*>(context.scratch(scatter.count * sizeof(float)));
  launch(AddPhase::kClear, slots);
  launch(AddPhase::kClaim, entries);
  for (const AddPhase phase : {AddPhase::kStart, AddPhase::kFollow, AddPhase::kFinish})
    launch(phase, scatter.count);
}

void scatter(vm::KernelContext& context) {
  const vm::Operand& target = context.operands[0];
  const vm::Operand& values = context.operands[1];
  const IndexAxes axes = index_axes(context, values, target);
  const IndexParams params = index_params(context, values, target, axes);
  const auto attrs = context.attrs<kernels::IndexAttrs>();
  const DType dtype = attrs.accumulate ? target.dtype : carrier_of(target.dtype);
  const DType value_dtype = attrs.accumulate ? values.dtype : dtype;
  const Grid grid = grid_for(params.count);
  if (attrs.deterministic) {
    catalog::kScatterInOrder.launch(context, grid, sort_by_target(context, params), dtype,
                                    value_dtype, attrs.accumulate);
  } else if (is_16bit_float(dtype)) {
    add_in_float(context, axes, params);
  } else {
    catalog::kScatter.launch(context, {ceil_div(grid.x, kIndexRounds)}, params, dtype, value_dtype,
                             index_count(context), attrs.accumulate);
  }
}

void flip(vm::KernelContext& context) {
  vm::Operand input = context.operands[1];
  for (int axis = 0; axis < input.rank(); ++axis) {
    if ((context.attrs<kernels::FlipAttrs>().axes >> axis & 1U) == 0) continue;
    const int64_t last = (input.shape[axis] - 1) * input.strides[axis];
    input.data = input.as<std::byte>() + last * static_cast<int64_t>(item_size(input.dtype));
    input.strides[axis] *= -1;
  }
  vm::Operand output = context.operands[0];
  output.dtype = input.dtype = carrier_of(input.dtype);
  copy_elements(context, output, input);
}

const vm::KernelRegistration flip_kernel(DeviceType::kCuda, kernels::kFlip, flip);
const vm::KernelRegistration check_kernel(DeviceType::kCuda, kernels::kCheckIndex,
                                          check_index<true>);
const vm::KernelRegistration screen_kernel(DeviceType::kCuda, kernels::kScreenIndex,
                                           check_index<false>);
const vm::KernelRegistration gather_kernel(DeviceType::kCuda, kernels::kGather, gather);
const vm::KernelRegistration checked_kernel(DeviceType::kCuda, kernels::kCheckedGather,
                                            checked_gather);
const vm::KernelRegistration scatter_kernel(DeviceType::kCuda, kernels::kScatter, scatter);

}  // namespace
}  // namespace oneflow::cuda
