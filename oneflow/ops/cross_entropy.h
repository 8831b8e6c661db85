#pragma once

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// The loss of each row of `logits`, in math_dtype(): see kernels/cross_entropy.h, which also
// describes the other arguments. Only the logits get a gradient.
Tensor cross_entropy_of_rows(const Tensor& logits, const Tensor& labels, const Tensor& counted,
                             const Tensor& weight, double smoothing);

}  // namespace oneflow::ops
