#pragma once

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// Always stable.
ValuesAndIndices sort(const Tensor& input, int64_t dim, bool descending);

}  // namespace oneflow::ops
