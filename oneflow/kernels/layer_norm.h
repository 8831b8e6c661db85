#pragma once

// Layer and RMS normalisation of contiguous [rows, length] operands. The parameters and their
// gradients are contiguous [length], and the statistics are [rows] of math_dtype(input).
//
// Three dtypes are independent: the input's (shared by its gradient), the output's (or its
// gradient's) and the parameters' (shared by theirs). Either all are float64 or none is. So a cast
// of the output, or of its gradient, can be folded in by changing an operand. The trailing optional
// operands, which only CUDA takes, fold in a residual connection. Both keep the bits of the
// separate ops, as long as all operands are aligned to 16 bytes. Every run gives the same bits.

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct LayerNormAttrs {
  double epsilon = 1e-5;
};

// Without the means it is the RMS norm. The weight and the bias are optional. So are, together, the
// last two: the sum, which has the input's dtype, receives input + addend and is normalised in the
// input's place. The addend has the input's dtype or, if that is float32, 16 bits.
struct LayerNormOperand {
  enum : uint8_t { kOutput, kMeans, kScales, kInput, kWeight, kBias, kSum, kAddend, kCount };
};
inline constexpr vm::KernelSpec kLayerNorm{"layer_norm", {.light = true}};

// The first three are optional, and so are the last two, which need the input's gradient. The
// addend has that gradient's dtype, is added to it, and may be its very elements. The copy receives
// the result in the dtype of the output's gradient.
struct LayerNormGradOperand {
  enum : uint8_t {
    kInputGrad,
    kWeightGrad,
    kBiasGrad,
    kOutputGrad,
    kInput,
    kMeans,
    kScales,
    kWeight,
    kAddend,
    kCopy,
    kCount
  };
};
inline constexpr vm::KernelSpec kLayerNormGrad{"layer_norm_grad", {.light = true}};

}  // namespace oneflow::kernels
