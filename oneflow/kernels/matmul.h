#pragma once

#include <cstdint>

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct MatmulAttrs {
  bool allow_tf32 = false;
  // The algorithm must be the same in every run.
  bool deterministic = false;
  // The output is alpha * (a @ b) + beta * addend, rounded once. Only 16-bit floats take other
  // factors than 1, and those only without a bias. With a beta of 0 the addend is not read.
  float alpha = 1;
  float beta = 1;
};

// Operands: the contiguous output [batch, m, n], a [batch, m, k], b [batch, k, n], and optionally a
// contiguous bias [n] or an addend [batch, m, n] with any strides, all of one dtype: a float, or on
// the CPU also int64. Each matrix of a and b is row-major (its last stride is 1, and the one before
// at least the length of a row) or column-major (the reverse); that holds for axes of size 1 too. A
// batch stride may be 0. Without a bias or addend, 16-bit factors may give a float32 output.
//
// On CUDA, one product of 16-bit factors without those may have one more output, in the dtype of
// the first: the sums over k of a [m], or else of b [n]. Beside a weight's gradient, that is the
// bias's.
struct MatmulOperand {
  enum : uint8_t { kOutput, kA, kB, kAddend, kSumsOfA, kSumsOfB };
};
inline constexpr vm::KernelSpec kMatmul{"matmul"};
// The same without the sums, and then ReLU. Only CUDA has it.
inline constexpr vm::KernelSpec kMatmulWithRelu{"matmul_with_relu"};

}  // namespace oneflow::kernels
