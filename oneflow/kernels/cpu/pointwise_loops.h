#pragma once

#include <cstdint>

#include "oneflow/kernels/pointwise.h"

namespace oneflow::kernels::cpu {

// A loop runs over whole groups of this many elements: see the note "Whole vectors" in
// vector_math.h. It is the length of the widest vector of bools.
inline constexpr int64_t kLoopGroup = 64;

// Applies a formula to packed arrays of one compute type. The result has that type too, or is bool
// for a predicate, and may be one of the arguments.
using PointwiseLoop = void (*)(void* result, const void* const* arguments, int64_t groups);

// Null if the op's type rule excludes the compute type.
PointwiseLoop find_pointwise_loop(PointwiseOp op, DType compute_type);

}  // namespace oneflow::kernels::cpu
