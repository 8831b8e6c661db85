#include "oneflow/kernels/cuda/pointwise.h"

#include <algorithm>
#include <optional>
#include <span>

#include "oneflow/kernels/cuda/axes.h"
#include "oneflow/kernels/cuda/device/pointwise.cuh"
#include "oneflow/kernels/cuda/launcher.h"
#include "oneflow/kernels/cuda/pointwise_source.h"

namespace oneflow::cuda {
namespace {

using kernels::PointwiseAttrs;
using Path = PointwiseWalk::Path;
using PointwiseAxes = Axes<kPointwiseOperands>;

static_assert(kPointwiseOperands == 1 + kernels::kMaxPointwiseArgs);
static_assert(kPointwiseImmediates == kernels::kMaxPointwiseArgs);

// With a shorter side, most threads of a tile would be idle.
constexpr int64_t kShortestTiledSide = 8;

Immediate immediate_of(const Scalar& scalar, DType math) {
  if (math == DType::kInt64) return {.as_long = scalar.to_int()};
  if (math == DType::kFloat64) return {.as_double = scalar.to_double()};
  return {.as_float = scalar.is_floating() ? static_cast<float>(scalar.to_double())
                                           : static_cast<float>(scalar.to_int())};
}

class PointwiseLaunch {
 public:
  PointwiseLaunch(CudaStream& stream, const PointwiseAttrs& attrs,
                  std::span<const vm::Operand> operands, Guard guard)
      : stream_(stream), attrs_(attrs), operands_(operands) {
    arguments_.guard = guard;
    for (int k = 0; k < operand_count(); ++k) arguments_.operands[k] = operands[k].data;
    for (int i = 0; i < kPointwiseImmediates; ++i) {
      if ((attrs.immediate_mask >> i & 1) == 0) continue;
      arguments_.immediates[i] = immediate_of(attrs.immediates[i], formula_dtype(attrs.dtype));
    }
    for (int axis = 0; axis < operands[0].rank(); ++axis) {
      PointwiseAxes::Strides strides{};
      for (int k = 0; k < operand_count(); ++k) strides[k] = operands[k].strides[axis];
      axes_.add(operands[0].shape[axis], strides);
    }
    axes_.coalesce();
  }

  void run() {
    if (std::optional<PointwiseWalk> walk = packed_walk()) {
      if (walk->path == Path::kDense) {
        const int64_t count = axes_[0].size;
        launch(*walk, grid_for(ceil_div(count, walk->width)), DenseParams{arguments_, count});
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
    const auto repeats = [&](int k) { return k > 0 && axes_[0].strides[k] == 0; };
    for (int k = 0; k < operand_count(); ++k) {
      if (repeats(k)) {
        walk.repeat_mask |= 1 << (k - 1);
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
      if (axes_[axis].strides[1] == 1 && axes_[axis].size >= kShortestTiledSide) return axis;
    }
    return 0;
  }

  void run_strided(PointwiseWalk walk) {
    axes_.pack(walk.width);
    StridedParams params{arguments_, axes_.count(), {}};
    axes_.describe(params.layout);
    launch(walk, grid_for(ceil_div(params.count, walk.width == 1 ? kStridedElements : 1)), params);
  }

  void run_tiled(int row_axis) {
    PointwiseAxes batch;
    for (int axis = 1; axis < axes_.rank(); ++axis) {
      if (axis != row_axis) batch.add(axes_[axis].size, axes_[axis].strides);
    }
    batch.coalesce();
    TiledParams params{.arguments = arguments_,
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

  // All that the kernel's source depends on, in 47 bits.
  uint64_t variant(PointwiseWalk walk) const {
    uint64_t bits = 0;
    const auto append = [&](auto field, int width) {
      bits = bits << width | static_cast<uint64_t>(field);
    };
    append(attrs_.op, 8);
    append(attrs_.dtype, 4);
    append(attrs_.immediate_mask, 4);
    append(walk.path, 2);
    append(walk.width, 5);
    append(walk.repeat_mask, 4);
    for (int k = 0; k < kPointwiseOperands; ++k) {
      append(k < operand_count() ? operands_[k].dtype : DType{}, 4);
    }
    return bits;
  }

  template <class Params>
  void launch(PointwiseWalk walk, Grid grid, const Params& params) const {
    const auto describe = [&] {
      std::vector<DType> inputs;
      for (const vm::Operand& input : operands_.subspan(1)) inputs.push_back(input.dtype);
      return pointwise_code(single_op_chain(attrs_, operands_[0].dtype, std::move(inputs)), walk);
    };
    stream_.local<Launcher>().launch(&kernels::kPointwise, variant(walk), describe, grid, params);
  }

  CudaStream& stream_;
  const PointwiseAttrs& attrs_;
  std::span<const vm::Operand> operands_;
  PointwiseArguments arguments_{};
  PointwiseAxes axes_;
};

void pointwise(vm::KernelContext& context) {
  const auto attrs = context.attrs<PointwiseAttrs>();
  PointwiseLaunch(stream_of(context), attrs, context.operands, guard_of(context)).run();
}

void apply(vm::KernelContext& context, kernels::PointwiseOp op,
           std::initializer_list<vm::Operand> operands) {
  PointwiseAttrs attrs;
  attrs.op = op;
  attrs.dtype = operands.begin()->dtype;
  PointwiseLaunch(stream_of(context), attrs, operands, {}).run();
}

const vm::KernelRegistration pointwise_kernel(DeviceType::kCuda, kernels::kPointwise, pointwise);

}  // namespace

void copy_elements(vm::KernelContext& context, const vm::Operand& to, const vm::Operand& from) {
  apply(context, kernels::PointwiseOp::copy, {to, from});
}

void add_elements(vm::KernelContext& context, const vm::Operand& to, const vm::Operand& from) {
  apply(context, kernels::PointwiseOp::add, {to, to, from});
}

}  // namespace oneflow::cuda
