#pragma once

#include <cstdint>
#include <string_view>

#include "oneflow/common/device.h"

namespace oneflow {

// Note [Devices that are only names]
// Programs and checkpoints hold values such as device("mps") on machines that have no such thing.
// Each of those types is a DeviceType past kCuda, and so is "meta" with an index. Only Python's
// `device` objects hold one: whatever goes on into the core has been through `usable` first.

// Parses a device of any type that PyTorch knows, with or without an index.
Device parse_any_device(std::string_view text);

// "cpu", "cuda", "meta", "mps" and so on.
std::string_view device_type_name(Device device);

// The device on which tensors asked for on `device` live. Throws if there is none.
Device usable(Device device);

}  // namespace oneflow
