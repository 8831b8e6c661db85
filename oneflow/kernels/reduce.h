#pragma once

// Kernels that work along axes. They take every dtype unless they say otherwise, accumulate 16-bit
// floats in float, keep long sums accurate, and give the same bits on every run.

#include <cstdint>

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

enum class ReduceOp : uint8_t {
  kSum,
  kProd,
  kMax,
  kMin,
  kLogSumExp,   // only for scans of floats
  kSumSquares,  // these two only for the kernels of their names
  kSumNumbers,
};

struct ReduceAttrs {
  ReduceOp op{};
  // A floating-point sum is divided by this before it is rounded to the output's dtype.
  double divisor = 1;
};

// Operands: output, input, of one rank and with any strides. The axes on which the output has size
// 1 are reduced. The output has the input's dtype, except that sums and products of integers and
// bools are int64, and a sum of 16-bit floats may be float32. A NaN wins kMax and kMin.
inline constexpr vm::KernelSpec kReduce{
    "reduce", {.layout = vm::LayoutRule::kStrided, .light = true, .sums_in_memory_order = true}};

// As kReduce, of floats: the sum of (input - center)^2. The output is contiguous and in
// math_dtype(), and so is the third operand, the centers, which may be left out.
inline constexpr vm::KernelSpec kSumSquares{
    "sum_squares",
    {.layout = vm::LayoutRule::kStrided, .light = true, .sums_in_memory_order = true}};

// As kReduce, of floats: the sum of those that are not NaN. Only the CPU has it.
inline constexpr vm::KernelSpec kSumNumbers{
    "sum_numbers",
    {.layout = vm::LayoutRule::kStrided, .light = true, .sums_in_memory_order = true}};

// The other kernels here see contiguous operands of shape [outer, length, inner], and work along
// the middle axis.

struct ArgReduceAttrs {
  bool largest = true;
};

// Operands: values and int64 indices, both [outer, 1, inner], then the input. The first NaN wins,
// or else the first of equal values.
inline constexpr vm::KernelSpec kArgReduce{"arg_reduce", {.light = true}};

struct ScanAttrs {
  ReduceOp op{};  // kSum, kProd or kLogSumExp
};

// Operands: output, input, of one dtype: a float or int64. The scan is inclusive.
inline constexpr vm::KernelSpec kScan{"scan", {.light = true}};

// Operands: values, int64 indices, then the input, all of one shape. Attributes: ArgReduceAttrs.
// The extreme so far, and the last index at which it stood. A NaN wins.
inline constexpr vm::KernelSpec kRunningExtreme{"running_extreme", {.light = true}};

struct SortAttrs {
  bool descending = false;
};

// Operands: values, int64 indices, input; inner is 1. Stable in both directions; NaN is largest.
// Outputs that are shorter than the input get the first places. On CUDA, where the values are as
// long as the input, the indices may be left out.
inline constexpr vm::KernelSpec kSort{"sort", {.light = true}};

struct SoftmaxAttrs {
  bool log = false;
};

// Operands: output, input, of one floating dtype, except that 16-bit floats may give float32.
inline constexpr vm::KernelSpec kSoftmax{"softmax", {.light = true}};
// Operands: the input's gradient, the output's gradient, the output. Each has its tensor's dtype.
inline constexpr vm::KernelSpec kSoftmaxGrad{"softmax_grad", {.light = true}};

}  // namespace oneflow::kernels
