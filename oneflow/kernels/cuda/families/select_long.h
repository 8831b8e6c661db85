#pragma once

#include "oneflow/kernels/cuda/device/select_long.cuh"
#include "oneflow/vm/kernel.h"

namespace oneflow::cuda {

// Selects from the rows of a contiguous `input`. `params` has the outputs and says what is wanted.
void select_from_long_rows(vm::KernelContext& context, const vm::Operand& input,
                           SelectLongParams params);

}  // namespace oneflow::cuda
