#pragma once

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

// Operands: destination, source. Both are dense, with one dtype and one order in memory, so this
// copies numel() elements' bytes. At least one is on a CUDA device, and the other is in host memory
// (pinned or not) or on another device. It runs on a copy stream, so there is no CPU kernel.
inline constexpr vm::KernelSpec kTransfer{"transfer"};

}  // namespace oneflow::kernels
