#pragma once

// The distances between all pairs of two sets of points, without the differences in memory. The
// kernels take float32 and float64. All operands are contiguous.

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct DistanceAttrs {
  bool euclidean = false;  // or else the sum of the differences' sizes
  // There is one set, and what belongs to pairs is a vector: those of each point with later ones.
  bool condensed = false;
};

// Operands: distances [batch, rows, columns], points [batch, rows, size], others [batch, size,
// columns].
inline constexpr vm::KernelSpec kDistances{"distances"};

// Operands: sums [batch, rows, size], weights like the distances, points, others. A point's sum is
// that of its differences from the others, or if not `euclidean` of their signs, each weighted.
inline constexpr vm::KernelSpec kSumDifferences{"sum_differences"};

}  // namespace oneflow::kernels
