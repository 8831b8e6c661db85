#pragma once

// Reduces each of the consecutive segments into which offsets cut an axis.

#include "oneflow/kernels/reduce.h"

namespace oneflow::kernels {

struct SegmentAttrs {
  ReduceOp op{};
  bool mean = false;   // the total of a segment that has elements is divided by their number
  double initial = 0;  // takes part in every segment that has elements
  double empty = 0;    // the result for the others
};

// Operands, all contiguous: output [outer, segments, inner] and input [outer, length, inner] of one
// floating dtype, then int64 offsets [outer, segments + 1] from 0 to length. The length may be 0. A
// segment is empty unless its offsets rise. Totals are kept in double, and a NaN wins kMax and
// kMin.
inline constexpr vm::KernelSpec kReduceSegments{"reduce_segments", {.light = true}};

}  // namespace oneflow::kernels
