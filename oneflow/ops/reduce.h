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

// Undoes broadcasting.
Tensor sum_to_size(const Tensor& input, const Dims& shape);
// How many elements go into each result.
int64_t reduced_count(const Tensor& input, const Axes& dims);

}  // namespace oneflow::ops
