#pragma once

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// Broadcasts over the leading dimensions.
Tensor matmul(const Tensor& a, const Tensor& b);

// Only submits the kernel, for floating matrices whose sizes fit and are not zero. The result is
// contiguous, and the bias may be undefined.
void launch_matmul(const Tensor& result, const Tensor& a, const Tensor& b, const Tensor& bias,
                   bool allow_tf32);

}  // namespace oneflow::ops
