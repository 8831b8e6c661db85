#pragma once

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

// One product for each group, on CUDA from compute capability 8.0 on. Operands: a contiguous
// output, two factors of its 16-bit float, and contiguous int64 ends of the groups, at least one.
// No end lies outside the axis that the groups share out, which is one of two:
//
// - the rows: [rows, n] = [rows, k] @ [groups, k, n]. The left factor's last stride is 1, and so is
//   one of the right's last two. Rows past the last end are zero.
// - the sum: [groups, m, n] = [m, k] @ [k, n], where the strides along m and n are 1.
//
// An axis whose stride is 1 has a multiple of 8 elements. All other strides, and the factors'
// offsets, are multiples of 8. Every size is below 2^30.
inline constexpr vm::KernelSpec kGroupedMatmul{"grouped_matmul"};

}  // namespace oneflow::kernels
