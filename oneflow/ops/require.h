#pragma once

#include <string_view>

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// An int64 0 that depends on a check of the 0-d condition, without waiting for it. If that fails,
// what is computed from the 0 has the complaint as a late RuntimeError.
Tensor zero_if(const Tensor& condition, std::string_view complaint);

}  // namespace oneflow::ops
