#pragma once

#include <optional>

#include "oneflow/common/device.h"

namespace oneflow::ops {

// Where this thread makes tensors for which no device is given. Empty means the CPU.
std::optional<Device>& default_device();

}  // namespace oneflow::ops
