#pragma once

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// `amounts` has a pair (before, after) per axis, starting from the last. A negative amount cuts.
Tensor pad_with_constant(const Tensor& input, const IntList& amounts, Scalar value);

}  // namespace oneflow::ops
