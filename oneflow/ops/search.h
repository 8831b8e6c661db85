#pragma once

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// The place of each value in the sorted row of `sequences` that has its own row's number: after
// equal elements if `right`, and as an int32 if `narrow`.
Tensor search_sorted(const Tensor& sequences, const Tensor& values, bool right, bool narrow);

// The elements where a mask of the same shape is true. It records nothing.
Tensor packed_on_gpu(const Tensor& source, const Tensor& mask);

}  // namespace oneflow::ops
