#pragma once

// Indexing is done in two steps, so that a bad index is found before anything is read or written:
// kCheckIndex makes safe indices, and kGather and kScatter trust them.

#include <cstdint>

#include "oneflow/common/dims.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

// Operands: int64 output, int64 input, both contiguous. Attributes: vm::IndexRange. The output is
// the input with `size` added to negative values, and 0 where the input is out of range. For such a
// value, the CPU kernel throws range.error(value), and the CUDA kernel records it as a fault.
inline constexpr vm::KernelSpec kCheckIndex{"check_index", {.light = true, .checks_indices = true}};

struct IndexAttrs {
  // For each index operand, how many elements one step of that index moves in the indexed tensor.
  Dims index_strides;
  // Whether kScatter adds to the destination (a logical or, for bools) or overwrites it.
  bool accumulate = false;
  bool deterministic = false;
};

// Operands: output, source, then one or more int64 indices. All have one shape and any strides.
// With p a position in that shape, and in every dtype,
//   output[p] = *(&source[p] + sum over k of index_k[p] * index_strides[k]).
inline constexpr vm::KernelSpec kGather{"gather", {.light = true}};

// Operands: destination, values, indices: the reverse of kGather. Guarded. Of several values for
// one element the CPU keeps the last, and adds them in order; CUDA leaves the order open unless
// `deterministic` is set.
inline constexpr vm::KernelSpec kScatter{"scatter", {.light = true}};

}  // namespace oneflow::kernels
