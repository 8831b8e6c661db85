#pragma once

#include <optional>

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// The axes to reduce. None, or an empty list, means all.
using Axes = std::optional<Dims>;

Tensor sum(const Tensor& input, const Axes& dims = {}, bool keepdim = false,
           std::optional<DType> dtype = {});
Tensor mean(const Tensor& input, const Axes& dims = {}, bool keepdim = false,
            std::optional<DType> dtype = {});
Tensor amax(const Tensor& input, const Axes& dims = {}, bool keepdim = false);
Tensor amin(const Tensor& input, const Axes& dims = {}, bool keepdim = false);
Tensor any(const Tensor& input, const Axes& dims = {}, bool keepdim = false);
Tensor all(const Tensor& input, const Axes& dims = {}, bool keepdim = false);
Tensor cumsum(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});

// The sum of (input - center)^2 over `divisor`, in math_dtype() and without a gradient. The center
// is optional, and has that dtype and the shape that `keepdim` gives.
Tensor sum_of_squares(const Tensor& input, const Tensor& center, const Axes& dims, bool keepdim,
                      double divisor);
// Makes a reduction's result, or its gradient, broadcastable to its input.
Tensor with_reduced_axes(const Tensor& result, const Tensor& input, const Axes& dims);

// Undoes broadcasting.
Tensor sum_to_size(const Tensor& input, const Dims& shape, std::optional<DType> dtype = {});
// How many elements go into each result.
int64_t reduced_count(const Tensor& input, const Axes& dims);

}  // namespace oneflow::ops
