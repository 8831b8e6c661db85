#include "oneflow/kernels/cpu/copy.h"

#include "oneflow/common/strides.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/tiling.h"

namespace oneflow::kernels::cpu {
namespace {

bool has_strides(const vm::Operand& operand, const Dims& strides) {
  for (int axis = 0; axis < operand.rank(); ++axis) {
    if (operand.shape[axis] != 1 && operand.strides[axis] != strides[axis]) return false;
  }
  return true;
}

}  // namespace

void copy(const vm::Operand& target, const vm::Operand& source) {
  if (target.numel() == 0) return;
  const vm::Operand operands[] = {target, source};
  const bool casts = target.dtype != source.dtype;
  // Without a cast nothing passes through a block, and a tile need only fit the L1 cache.
  constexpr int64_t kTileBytes = 16384;
  const Tiling tiling(operands, casts ? kBlockElements
                                      : kTileBytes / static_cast<int64_t>(item_size(target.dtype)));
  parallel_for(tiling.count(), target.numel(), [&](int64_t begin, int64_t end) {
    Block block;
    tiling.for_each(begin, end, [&](const Tiling::Tiles& tiles, Extent extent) {
      if (casts) {
        write_tile(tiles[0], extent, read_tile(tiles[1], extent, source.dtype, block),
                   source.dtype);
      } else {
        copy_tile(tiles[0], tiles[1], extent);
      }
    });
  });
}

Staged Staged::output(vm::KernelContext& ctx, const vm::Operand& operand, DType dtype,
                      const Dims& strides) {
  Staged result(operand);
  if (!operand.present()) return result;
  result.staged_.dtype = dtype;
  result.staged_.strides = strides;
  if (operand.dtype != dtype || !has_strides(operand, strides)) {
    result.staged_.data =
        ctx.scratch(static_cast<size_t>(extent(operand.shape, strides)) * item_size(dtype));
  }
  return result;
}

Staged Staged::input(vm::KernelContext& ctx, const vm::Operand& operand, DType dtype,
                     const Dims& strides) {
  Staged result = output(ctx, operand, dtype, strides);
  if (result.staged_.data != operand.data) copy(result.staged_, operand);
  return result;
}

Staged Staged::input(vm::KernelContext& ctx, const vm::Operand& operand) {
  return input(ctx, operand, compute_dtype(operand.dtype), operand.strides);
}

Staged Staged::output(vm::KernelContext& ctx, const vm::Operand& operand) {
  return output(ctx, operand, compute_dtype(operand.dtype), operand.strides);
}

void Staged::write_back() const {
  if (staged_.data != original_.data) copy(original_, staged_);
}

}  // namespace oneflow::kernels::cpu
