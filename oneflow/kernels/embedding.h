#pragma once

#include <cstdint>

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct EmbeddingGradAttrs {
  // The row that gets zeros, or -1.
  int64_t padding = -1;
  // Takes the mean of a row's gradients, and not their sum.
  bool average = false;
};

// Operands, all contiguous: the table's gradient [rows, width], the gradients [count, width] of the
// rows that were looked up, in the same floating dtype, then the int64 row numbers [count] in
// ascending order and, for each, the int64 position of its gradient. Every row is written. The sums
// are taken in math_dtype(), and every run gives the same bits.
inline constexpr vm::KernelSpec kEmbeddingGrad{"embedding_grad", {.light = true}};

}  // namespace oneflow::kernels
