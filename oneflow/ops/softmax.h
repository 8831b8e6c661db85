#pragma once

#include <optional>

#include "oneflow/ops/types.h"

namespace oneflow::ops {

Tensor softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});
Tensor log_softmax(const Tensor& input, int64_t dim, std::optional<DType> dtype = {});

}  // namespace oneflow::ops
