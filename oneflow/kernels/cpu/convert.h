#pragma once

#include <cstdint>

#include "oneflow/common/dtype.h"

namespace oneflow::kernels::cpu {

// Casts `count` consecutive elements, on the calling thread. The two arrays do not overlap.
void convert(void* target, DType to, const void* source, DType from, int64_t count);

}  // namespace oneflow::kernels::cpu
