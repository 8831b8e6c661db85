#include "oneflow/kernels/cuda/families/pointwise.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "oneflow/kernels/cuda/compilation/launcher.h"
#include "oneflow/kernels/cuda/compilation/pointwise_source.h"
#include "oneflow/kernels/cuda/device/pointwise.cuh"
#include "oneflow/kernels/cuda/families/axes.h"
#include "oneflow/kernels/fused.h"

namespace oneflow::cuda {
namespace {

using kernels::PointwiseAttrs;
using kernels::PointwiseProgram;
using Path = PointwiseWalk::Path;

static_assert(kSingleOpOperands == 1 + kernels::kMaxPointwiseArgs);
static_assert(kFusedOperands == PointwiseProgram::kMaxOutputs + PointwiseProgram::kMaxInputs);

// With a shorter side, most threads of a tile would be idle.
constexpr int64_t kShortestTiledSide = 8;
// A block of the strided kernel takes a smaller matrix whole, so it uses all that it fetches.
constexpr int64_t kSmallestTiledMatrix = int64_t{kThreads} * kStridedElements;

// The two sources of a launch's formula. key() tells apart those of one kFamily, in as many bits as
// leave room for the walk.
struct SingleOp {
  static constexpr int kCapacity = kSingleOpOperands;
  static constexpr const void* kFamily = &kernels::kPointwise;

  static int outputs() { return 1; }
  void store_immediates(unsigned* words) const { kernels::store_immediates(attrs, words); }
  uint64_t key() const {
    uint64_t bits =
        static_cast<uint64_t>(attrs.op) * kDTypeCount + static_cast<uint64_t>(attrs.dtype);
    bits = bits << 4 | attrs.immediate_mask;
    for (size_t k = 0; k < kCapacity; ++k) {
      bits =
          bits * kDTypeCount + (k < operands.size() ? static_cast<uint64_t>(operands[k].dtype) : 0);
    }
    return bits;
  }
  PointwiseProgram program() const {
    std::vector<DType> inputs;
    for (const vm::Operand& input : operands.subspan(1)) inputs.push_back(input.dtype);
    return single_op_program(attrs, operands[0].dtype, inputs);
  }

  PointwiseAttrs attrs;
  std::span<const vm::Operand> operands;
};

struct FusedOps {
  static constexpr int kCapacity = kFusedOperands;
  static constexpr const void* kFamily = &kernels::kFusedPointwise;

  int outputs() const { return program().outputs.size(); }
  void store_immediates(unsigned* words) const { std::ranges::copy(call.immediates, words); }
  uint64_t key() const { return call.id; }
  const PointwiseProgram& program() const { return call.program(); }

  kernels::ProgramCall call;
  std::span<const vm::Operand> operands;
};

template <class Source, class Params>
void launch_formula(CudaStream& stream, const Source& source, PointwiseWalk walk, Grid grid,
                    const Params& params) {
  // All that the kernel's source depends on.
  uint64_t variant = source.key() << 2 | static_cast<uint64_t>(walk.path);
  variant = (variant << 5 | walk.width) << PointwiseProgram::kMaxInputs | walk.repeat_mask;
  const auto describe = [&] {
    return pointwise_code(source.program(), walk, std::size(params.arguments.operands));
  };
  stream.local<Launcher>().launch(Source::kFamily, variant, describe, grid, params);
}

template <class Source>
class PointwiseLaunch {
  static constexpr int kCapacity = Source::kCapacity;
  using PointwiseAxes = Axes<kCapacity>;

 public:
  PointwiseLaunch(CudaStream& stream, const Source& source, Guard guard)
      : stream_(stream), source_(source), operands_(source.operands) {
    arguments_.guard = guard;
    for (int k = 0; k < operand_count(); ++k) arguments_.operands[k] = operands_[k].data;
    source.store_immediates(arguments_.immediates);
    for (int axis = 0; axis < operands_[0].rank(); ++axis) {
      typename PointwiseAxes::Strides strides{};
      for (int k = 0; k < operand_count(); ++k) strides[k] = operands_[k].strides[axis];
      axes_.add(operands_[0].shape[axis], strides);
    }
    axes_.coalesce();
  }

  void run() {
    if (std::optional<PointwiseWalk> walk = packed_walk()) {
      if (walk->path == Path::kDense) {
        const int64_t count = axes_[0].size;
        launch(*walk, grid_for(ceil_div(count, walk->width)),
               DenseParams<kCapacity>{arguments_, count});
      } else {
        run_strided(*walk);
      }
    } else if (const int row_axis = transposed_axis(); row_axis > 0) {
      run_tiled(row_axis);
    } else {
      run_strided({.path = Path::kStrided});
    }
  }

 private:
  int operand_count() const { return static_cast<int>(operands_.size()); }

  // A walk with wide loads, if the operands allow one.
  std::optional<PointwiseWalk> packed_walk() const {
    PointwiseWalk walk{axes_.rank() == 1 ? Path::kDense : Path::kStrided, kPackBytes};
    const int outputs = source_.outputs();
    const auto repeats = [&](int k) { return k >= outputs && axes_[0].strides[k] == 0; };
    for (int k = 0; k < operand_count(); ++k) {
      if (repeats(k)) {
        walk.repeat_mask |= 1U << (k - outputs);
      } else {
        walk.width = std::min<int>(walk.width, pack_width(operands_[k].dtype));
      }
    }
    for (int k = 0; k < operand_count(); ++k) {
      if (repeats(k)) continue;
      const bool whole =
          walk.path == Path::kDense ? axes_[0].strides[k] == 1 : axes_.packs(walk.width, k);
      if (!whole || !is_aligned(operands_[k].data, walk.width * item_size(operands_[k].dtype))) {
        return std::nullopt;
      }
    }
    return walk;
  }

  // For a transposing op of one input, the axis along which that input is adjacent; otherwise 0.
  int transposed_axis() const {
    const auto& columns = axes_[0];
    if (operand_count() != 2 || columns.strides[0] != 1 || columns.strides[1] <= 1 ||
        columns.size < kShortestTiledSide) {
      return 0;
    }
    for (int axis = 1; axis < axes_.rank(); ++axis) {
      if (axes_[axis].strides[1] != 1 || axes_[axis].size < kShortestTiledSide) continue;
      return axis == 1 && columns.size * axes_[1].size < kSmallestTiledMatrix ? 0 : axis;
    }
    return 0;
  }

  void run_strided(PointwiseWalk walk) {
    axes_.pack(walk.width);
    StridedParams<kCapacity> params{arguments_, axes_.count(), {}};
    axes_.describe(params.layout);
    launch(walk, grid_for(ceil_div(params.count, walk.width == 1 ? kStridedElements : 1)), params);
  }

  void run_tiled(int row_axis) {
    PointwiseAxes batch;
    for (int axis = 1; axis < axes_.rank(); ++axis) {
      if (axis != row_axis) batch.add(axes_[axis].size, axes_[axis].strides);
    }
    batch.coalesce();
    TiledParams<kCapacity> params{
        .arguments = arguments_,
        .rows = axes_[row_axis].size,
        .columns = axes_[0].size,
        .output_row_stride = axes_[row_axis].strides[0],
        .input_column_stride = axes_[0].strides[1],
        .row_tiles = Divisor::of(ceil_div(axes_[row_axis].size, kTileSize)),
        .column_tiles = Divisor::of(ceil_div(axes_[0].size, kTileSize)),
        .batch = {}};
    batch.describe(params.batch);
    const Grid grid{params.row_tiles.value * params.column_tiles.value * batch.count()};
    launch({.path = Path::kTiled}, grid, params);
  }

  template <class Params>
  void launch(PointwiseWalk walk, Grid grid, const Params& params) const {
    launch_formula(stream_, source_, walk, grid, params);
  }

  CudaStream& stream_;
  const Source& source_;
  std::span<const vm::Operand> operands_;
  FormulaArguments<kCapacity> arguments_{};
  PointwiseAxes axes_;
};

void pointwise(vm::KernelContext& context) {
  const SingleOp source{context.attrs<PointwiseAttrs>(), context.operands};
  PointwiseLaunch(stream_of(context), source, guard_of(context)).run();
}

void fused_pointwise(vm::KernelContext& context) {
  const FusedOps source{context.attrs<kernels::ProgramCall>(), context.operands};
  PointwiseLaunch(stream_of(context), source, guard_of(context)).run();
}

void fused_lists(vm::KernelContext& context) {
  const FusedOps source{context.attrs<kernels::ProgramCall>(), {}};
  const int count = source.program().operand_count();
  PointwiseWalk walk{Path::kLists, kPackBytes};
  for (int k = 0; k < count; ++k) {
    if (kernels::is_repeated_in_list(context.operands[k])) {
      walk.repeat_mask |= 1U << (k - source.outputs());
    } else {
      walk.width = std::min<int>(walk.width, pack_width(context.operands[k].dtype));
    }
  }
  ListParams<kListOperands> params{};
  params.arguments.guard = guard_of(context);
  source.store_immediates(params.arguments.immediates);
  int blocks = 0;
  for (auto rest = context.operands; !rest.empty();) {
    std::ranges::transform(rest.first(count), &params.arguments.operands[params.entries * count],
                           &vm::Operand::data);
    params.first_blocks[params.entries] = blocks;
    params.counts[params.entries++] = rest[0].numel();
    blocks += static_cast<int>(grid_for(ceil_div(rest[0].numel(), walk.width)).x);
    rest = rest.subspan(count);
    if (!rest.empty() && params.entries < std::min(kListEntries, kListOperands / count)) continue;
    launch_formula(stream_of(context), source, walk, {std::exchange(blocks, 0)}, params);
    context.may_have_written = true;
    params.entries = 0;
  }
}

void apply(vm::KernelContext& context, kernels::PointwiseOp op,
           std::initializer_list<vm::Operand> operands) {
  PointwiseAttrs attrs;
  attrs.op = op;
  attrs.dtype = operands.begin()->dtype;
  const SingleOp source{attrs, operands};
  PointwiseLaunch(stream_of(context), source, {}).run();
}

const vm::KernelRegistration pointwise_kernel(DeviceType::kCuda, kernels::kPointwise, pointwise);
const vm::KernelRegistration lists_kernel(DeviceType::kCuda, kernels::kFusedLists, fused_lists);
const vm::KernelRegistration fused_kernel(DeviceType::kCuda, kernels::kFusedPointwise,
                                          fused_pointwise);

}  // namespace

void copy_elements(vm::KernelContext& context, const vm::Operand& to, const vm::Operand& from) {
  apply(context, kernels::PointwiseOp::copy, {to, from});
}

void negate_elements(vm::KernelContext& context, const vm::Operand& to, const vm::Operand& from) {
  apply(context, kernels::PointwiseOp::neg, {to, from});
}

void rectify_elements(vm::KernelContext& context, const vm::Operand& values) {
  apply(context, kernels::PointwiseOp::relu, {values, values});
}

void add_elements(vm::KernelContext& context, const vm::Operand& to, const vm::Operand& from) {
  apply(context, kernels::PointwiseOp::add, {to, to, from});
}

}  // namespace oneflow::cuda
