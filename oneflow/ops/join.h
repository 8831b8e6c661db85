#pragma once

// Ops that put tensors together or cut them apart.

#include "oneflow/ops/types.h"

namespace oneflow::ops {

Tensor cat(const TensorList& tensors, int64_t dim);
Tensor stack(const TensorList& tensors, int64_t dim);
// These two return views.
TensorList split_with_sizes(const Tensor& input, const IntList& sizes, int64_t dim);
TensorList unbind(const Tensor& input, int64_t dim);

// Adds leading axes of size 1.
TensorList with_rank_at_least(TensorList tensors, int rank);

}  // namespace oneflow::ops
