#pragma once

// Convolution over two or three spatial axes, in any floating dtype, and on the CPU in integers
// too. The input is [n, channels, spatial...] and the weight [out_channels, channels / groups,
// window...]. The three operands are all contiguous or all channels-last; some shapes are both, so
// test all three.

#include <cstdint>

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct ConvAttrs {
  int32_t stride[3] = {1, 1, 1};
  int32_t padding[3] = {0, 0, 0};  // on both sides
  int32_t dilation[3] = {1, 1, 1};
  int32_t groups = 1;
  bool allow_tf32 = true;
  // Only algorithms that give the same bits on every run.
  bool deterministic = false;
};

inline constexpr vm::KernelTraits kConvTraits{.layout = vm::LayoutRule::kChannelsLast};

// Operands: output, input, weight.
inline constexpr vm::KernelSpec kConv{"conv", kConvTraits};
// Operands: the input's gradient, the output's gradient, weight.
inline constexpr vm::KernelSpec kConvInputGrad{"conv_input_grad", kConvTraits};
// Operands: the weight's gradient, the output's gradient, input.
inline constexpr vm::KernelSpec kConvWeightGrad{"conv_weight_grad", kConvTraits};

struct ConvEpilogueAttrs {
  ConvAttrs conv;
  bool relu = false;
  // The convolution is kConvInputGrad's.
  bool transposed = false;
};
// A convolution and what follows it, element by element, on CUDA only:
//   output = relu(convolution * scale + shift + residual)
// Operands: output, input, weight, and then shift, scale and residual, of which any may be absent.
// The first two of those are contiguous, [out_channels], and both of the output's dtype or both
// float32. The residual has the output's dtype, shape and strides, and other memory.
//
// A bias, which is a shift of the output's dtype without a scale, is added before the sums are
// rounded. So is all the rest where the convolution's own kernel can take it. Otherwise a second
// kernel applies that in place. For cuDNN the scale may be multiplied into the weight, and that and
// the shift are then rounded to the output's dtype.
inline constexpr vm::KernelSpec kConvWithEpilogue{"conv_with_epilogue", kConvTraits};

}  // namespace oneflow::kernels
