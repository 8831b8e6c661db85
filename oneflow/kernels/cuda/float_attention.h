#pragma once

// The float32 side of kernels/attention.h, which cuDNN lacks.

#include <span>
#include <string>

#include "oneflow/vm/kernel.h"

namespace oneflow::cuda {

std::string float_attention_refusal(Device device, std::span<const vm::Operand> operands);

// Either kernel. The operands lie at `addresses`, which are aligned.
void attend_in_float(vm::KernelContext& context, std::span<void* const> addresses);

}  // namespace oneflow::cuda
