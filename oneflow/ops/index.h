#pragma once

// Ops that take tensors of indices.

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// NumPy's advanced indexing. Entry i is for axis i: integer indices, or undefined for the whole
// axis.
Tensor index(const Tensor& input, const TensorList& indices);
Tensor index_put_(const Tensor& target, const TensorList& indices, const Tensor& values,
                  bool accumulate);

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index);
Tensor gather(const Tensor& input, int64_t dim, const Tensor& index);
Tensor scatter_(const Tensor& target, int64_t dim, const Tensor& index, const Arg& source,
                bool accumulate);
Tensor flip(const Tensor& input, const Dims& dims);

// The positions of the non-zero elements, as a vector for each axis. Waits for their number.
TensorList nonzero_by_axis(const Tensor& input);

}  // namespace oneflow::ops
