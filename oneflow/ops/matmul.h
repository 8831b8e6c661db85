#pragma once

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// Broadcasts over the leading dimensions.
Tensor matmul(const Tensor& a, const Tensor& b);

}  // namespace oneflow::ops
