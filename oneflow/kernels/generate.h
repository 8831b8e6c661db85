#pragma once

// Kernels that make values from an element's logical (row-major) position.

#include <cstdint>

#include "oneflow/common/scalar.h"
#include "oneflow/kernels/philox.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct ArangeAttrs {
  Scalar start;
  Scalar step;
};

// Operand: a contiguous output of any dtype. Element i is start + i * step, computed in int64 if
// both are integers and otherwise in float64.
inline constexpr vm::KernelSpec kArange{"arange", {.light = true}};

// Operand: a contiguous output. Attributes: random::Draw, which says how it is filled.
inline constexpr vm::KernelSpec kRandom{"random", {.light = true}};

}  // namespace oneflow::kernels
