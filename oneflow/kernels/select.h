#pragma once

// Finds the element of a given rank in each line, without sorting the line. Only the CPU has it.

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

// Operands, all contiguous: int64 indices and int64 ranks [outer, 1, inner], then the input
// [outer, length, inner], of a float or int64. Each rank is below the length, and the index is the
// one that kSort would put at that rank.
inline constexpr vm::KernelSpec kSelect{"select", {.light = true}};

}  // namespace oneflow::kernels
