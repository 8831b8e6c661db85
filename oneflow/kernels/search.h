#pragma once

// Kernels that find, rank and count elements. Their operands are contiguous unless they say
// otherwise, and their inputs have any dtype.

#include <cstdint>

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

// Operands: int64 coordinates [rows, the mask's rank] with any strides, then a bool mask of at
// least one dimension. Row i gets the position of the i-th true element. Elements past the last row
// are left out, and rows past the last element are not written.
inline constexpr vm::KernelSpec kNonzero{"nonzero", {.light = true}};

// Operands: a vector, a bool mask and a source of its shape. As kNonzero, but the vector gets the
// source's elements. Only CUDA has it.
inline constexpr vm::KernelSpec kCompact{"compact"};

struct SearchAttrs {
  bool right = false;
};

// Operands: int32 or int64 places [rows, count], sorted sequences [rows, length], which may be
// empty, and values [rows, count] of their dtype. A value's place is before its equals, or with
// `right` after them.
inline constexpr vm::KernelSpec kSearchSorted{"search_sorted", {.light = true}};

// Operands: int64 counts [bins], which are updated, a vector of values, and optionally a float64
// [low, high] that the bins divide equally. Without that the values are integers, and each is the
// number of its bin. Values outside all bins are not counted. It is not guarded.
inline constexpr vm::KernelSpec kHistogram{"histogram", {.light = true}};

// Operands: int64 indices and int64 ranks [outer, 1, inner], then the input [outer, length, inner],
// of a float or int64. Each rank is below the length, and the index is the one that kSort would put
// at that rank. On CUDA inner is 1, and the input has any dtype.
inline constexpr vm::KernelSpec kSelect{"select", {.light = true}};

}  // namespace oneflow::kernels
