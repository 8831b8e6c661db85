#pragma once

// The derivatives of kernels/pointwise.def.

#include "oneflow/ops/pointwise.h"

namespace oneflow::ops {

// Bit i is set if argument i is a tensor that one of the wanted derivatives uses.
unsigned arguments_to_save(PointwiseOp op, Args args);

// `values` has those arguments, or copies of them.
void record_pointwise(PointwiseOp op, Args args, Args values, const Tensor& result);

}  // namespace oneflow::ops
