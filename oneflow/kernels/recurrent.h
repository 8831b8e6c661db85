#pragma once

// What a recurrent layer does in one step besides its matrix products.

#include "oneflow/kernels/recurrent_operands.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct CellAttrs {
  recurrent::Mode mode{};
  bool gradient = false;
};

// Operands: see recurrent::Operand. They have one floating dtype, and their last stride is 1. The
// output has a column for each unit, and the others may have spare columns after their planes.
inline constexpr vm::KernelSpec kRecurrentCell{"recurrent_cell", {.light = true}};

}  // namespace oneflow::kernels
