#pragma once

// Indexing is done in two steps, so that a bad index is found before anything is read or written:
// kCheckIndex makes safe indices, and kGather and kScatter trust them.

#include <algorithm>
#include <cstdint>
#include <span>

#include "oneflow/common/dims.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

// Operands: int64 output, int64 input, both contiguous. Attributes: vm::IndexRange. The output is
// the input with `size` added to negative values, and 0 where the input is out of range. For such a
// value, the CPU kernel throws range.error(value), and the CUDA kernel records it as a fault.
inline constexpr vm::KernelSpec kCheckIndex{"check_index", {.light = true, .checks_indices = true}};

// As kCheckIndex, but the output is one 0 and the input may have any shape. A gather or scatter
// takes that 0 as an index which moves nothing, and so depends on the check: see
// IndexAttrs::first_limit.
inline constexpr vm::KernelSpec kScreenIndex{"screen_index",
                                             {.light = true, .checks_indices = true}};

struct IndexAttrs {
  // For each index operand, how many elements one step of that index moves in the indexed tensor.
  Dims index_strides;
  // Whether kScatter adds to the destination (a logical or, for bools) or overwrites it.
  bool accumulate = false;
  bool deterministic = false;
  // If not 0, the first index is the user's own, because a safe copy would be large. This is added
  // to its negative values, and one that is then not from 0 to below this counts as 0.
  uint32_t first_limit = 0;
};

// Operands: output, source, then one or more int64 indices. All have one shape and any strides.
// With p a position in that shape, and in every dtype,
//   output[p] = *(&source[p] + sum over k of index_k[p] * index_strides[k]).
inline constexpr vm::KernelSpec kGather{"gather", {.light = true}};

// kScreenIndex and the kGather that follows it, with the index read once. Operands: the output, the
// 0, the source, the index, and the source's first line along the indexed axis. Only CUDA has it.
inline constexpr vm::KernelSpec kCheckedGather{"checked_gather", {.checks_indices = true}};

// Operands: destination, values, indices: the reverse of kGather. Guarded. Of several values for
// one element the CPU keeps the last, and adds them in order; CUDA leaves the order open unless
// `deterministic` is set.
//
// A sum for a 16-bit float is kept in float32 and rounded once, in scratch memory that grows with
// the values and not with the destination. Where floats are added, either of the first two operands
// may be float32 and the other 16-bit.
inline constexpr vm::KernelSpec kScatter{"scatter", {.light = true}};

struct FlipAttrs {
  unsigned axes = 0;  // a bit for each
};

// Operands: output, input, of one shape and dtype, with any strides.
inline constexpr vm::KernelSpec kFlip{"flip", {.light = true}};

// Note: Rows and entries. Along some axes of a scatter the destination moves and no index does.
// These span a row, and each position along the other axes is an entry. Two entries write the same
// row or disjoint ones, so repeats are looked for among the entries and not among all the values.
// `strides` has the operands' strides along one axis, and then zeros.
inline bool is_along_rows(std::span<const int64_t> strides) {
  return strides[0] != 0 &&
         std::all_of(strides.begin() + 2, strides.end(), [](int64_t step) { return step == 0; });
}

}  // namespace oneflow::kernels
