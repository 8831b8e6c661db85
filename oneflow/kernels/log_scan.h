#pragma once

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

// As kScan, of floats and whatever the op: the logarithm of the running sum of exponentials.
inline constexpr vm::KernelSpec kLogScan{"log_scan", {.light = true}};

}  // namespace oneflow::kernels
