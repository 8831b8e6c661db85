#pragma once

#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {

// Presents a contiguous operand as [outer, length, inner], for the kernels that work along one
// axis.
inline vm::Operand around_axis(vm::Operand entry, int axis) {
  const Dims shape = entry.rank() == 0 ? Dims{1} : entry.shape;
  entry.shape = {shape.slice(0, axis).product(), shape[axis],
                 shape.slice(axis + 1, shape.size()).product()};
  entry.strides = contiguous_strides(entry.shape);
  return entry;
}

}  // namespace oneflow::ops
