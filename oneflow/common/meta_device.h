#pragma once

#include "oneflow/common/device.h"

namespace oneflow {

// Note [The meta device]
// A meta tensor has a shape and a dtype but no values. Its device is a CPU with an index of its
// own, so ops check and infer as on the CPU, and refuse to mix it with real tensors. Instructions
// that would write to it are dropped, and its storage has no memory.
inline constexpr Device kMetaDevice{DeviceType::kCpu, -2};

}  // namespace oneflow
