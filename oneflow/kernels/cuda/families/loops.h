#pragma once

#include "oneflow/vm/kernel.h"

namespace oneflow::cuda {

// Runs a launch of a reduction or a softmax as a loop, which gives it the bits that it has when it
// is fused. False, having done nothing, if it is one that is never fused.
bool run_as_loop(vm::KernelContext& context, const vm::KernelSpec& kernel,
                 const vm::Attributes& attributes);

}  // namespace oneflow::cuda
