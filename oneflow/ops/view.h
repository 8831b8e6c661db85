#pragma once

// Ops that describe the same storage in another way, and submit nothing.

#include <optional>

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// One size may be -1. reshape copies if there is no such view.
Tensor view(const Tensor& input, const Dims& shape);
Tensor reshape(const Tensor& input, const Dims& shape);
Tensor flatten(const Tensor& input, int64_t first = 0, int64_t last = -1);
Tensor unsqueeze(const Tensor& input, int64_t dim);
Tensor squeeze(const Tensor& input, const std::optional<Dims>& dims);

Tensor permute(const Tensor& input, const Dims& dims);
Tensor transpose(const Tensor& input, int64_t first, int64_t second);
Tensor expand(const Tensor& input, const Dims& shape);

// The bounds are clamped as Python's are.
Tensor slice(const Tensor& input, int64_t dim, int64_t start, int64_t stop, int64_t step = 1);
Tensor narrow(const Tensor& input, int64_t dim, int64_t start, int64_t length);
Tensor select(const Tensor& input, int64_t dim, int64_t index);
Tensor diagonal(const Tensor& input, int64_t offset, int64_t first, int64_t second);

// The same elements without history. In-place changes to it are still noticed by autograd.
Tensor detach(const Tensor& input);
// Changes the tensor itself, keeping as many of its storage's elements as fit.
Tensor resize_(const Tensor& target, const Dims& shape);

// A bit for each of the axes. Throws if one is repeated.
unsigned axis_mask(const Dims& dims, int rank);

}  // namespace oneflow::ops
