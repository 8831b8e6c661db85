#pragma once

#include <optional>

#include "oneflow/ops/reduce.h"

namespace oneflow::ops {

Tensor vector_norm(const Tensor& input, double order, const Axes& dims, bool keepdim,
                   std::optional<DType> dtype);

}  // namespace oneflow::ops
