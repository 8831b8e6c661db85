#pragma once

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels::cpu {

// Does a launch of kMatmul with the processor's own bfloat16 instructions, which sum in float32.
// Returns false, having done nothing, if it has none or they would not be quicker.
bool multiply_in_bfloat16(vm::KernelContext& ctx);

}  // namespace oneflow::kernels::cpu
