#pragma once

// Batch normalisation of [n, channels, any further axes], in any floating dtype. The operands of
// that shape are all contiguous or all channels-last. The others are contiguous [channels] of
// math_dtype(input). The variance stays accurate when the mean is far from 0, and every run gives
// the same bits.

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct BatchNormAttrs {
  double epsilon = 1e-5;
  double momentum = 0.1;
  // Normalise by the batch's statistics, and not by the running ones.
  bool training = true;
};

inline constexpr vm::KernelTraits kBatchNormTraits{.layout = vm::LayoutRule::kUniform};

// Operands: output, mean, inverse standard deviation (both written, in either mode), input, and the
// optional weight, bias, running mean and running variance. Training updates the last two, with the
// unbiased variance; that update is guarded.
inline constexpr vm::KernelSpec kBatchNorm{"batch_norm", kBatchNormTraits};

// Operands: the gradients of the input, weight and bias (each optional), then the output's
// gradient, input, mean, inverse standard deviation and the optional weight.
inline constexpr vm::KernelSpec kBatchNormGrad{"batch_norm_grad", kBatchNormTraits};

}  // namespace oneflow::kernels
