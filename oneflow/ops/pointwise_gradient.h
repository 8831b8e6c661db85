#pragma once

// The derivatives of kernels/pointwise.def.

#include <optional>

#include "oneflow/ops/pointwise.h"

namespace oneflow::ops {

// Bit i is set if argument i is a tensor that one of the wanted derivatives uses.
unsigned arguments_to_save(PointwiseOp op, Args args);

// `values` has those arguments, or copies of them.
void record_pointwise(PointwiseOp op, Args args, Args values, const Tensor& result);

// pointwise(), computing in at least `least` and rounding the result to `dtype` if one is given. A
// predicate is left as it is.
Tensor pointwise_in(DType least, std::optional<DType> dtype, PointwiseOp op, Args args);

}  // namespace oneflow::ops
