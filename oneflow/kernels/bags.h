#pragma once

// Reduces bags of a table's rows where they lie, so that the rows are never gathered.

#include <cstdint>

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

enum class BagOp : uint8_t {
  kSum,
  kMean,
  // In each column, the number of the first row with the greatest value, or with a NaN.
  kWinner,
};

struct BagAttrs {
  BagOp op{};
  int64_t skipped = -1;  // a row that counts in no bag
};

// Operands, all contiguous: output [bags, width] and a floating table [rows, width]; int64 entries,
// which are numbers of rows; int64 offsets [bags + 1], from 0 to the number of entries; and an
// optional factor in math_dtype() for each entry. There may be no rows or no entries. A bag holds
// the entries from its offset up to the next, and an empty one gives 0. For kWinner the output is
// int64, and an empty bag gives -1. The results are the same in every run.
inline constexpr vm::KernelSpec kReduceBags{"reduce_bags", {.light = true}};

}  // namespace oneflow::kernels
