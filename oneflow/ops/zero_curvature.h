#pragma once

// The gradient of a piecewise linear op does not depend on its input, so autograd would refuse to
// differentiate it again. For the ops whose second derivative PyTorch gives as zeros, these make
// the gradient formally depend on the input. They cost nothing unless a graph is being created.

#include "oneflow/ops/recording.h"

namespace oneflow::ops {

// Call at the end of a backward function, for the gradient of one input.
void add_zero_curvature(Backward& step, size_t input = 0);

// For a composition: a view of the input in a shape that differs only in axes of size 1, with a
// node that does that.
Tensor with_zero_curvature(const Tensor& input, const Dims& shape);

}  // namespace oneflow::ops
