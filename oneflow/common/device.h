#pragma once

#include <cstdint>
#include <iosfwd>
#include <string_view>

namespace oneflow {

enum class DeviceType : uint8_t { kCpu, kCuda };
inline constexpr int kMaxDevices = 64;

struct Device {
  DeviceType type = DeviceType::kCpu;
  // -1 for the CPU, and for "cuda" until it is resolved to the current device.
  int8_t index = -1;

  // Parses "cpu", "cuda" and "cuda:1".
  static Device parse(std::string_view text);
  static Device cuda(int64_t index);

  bool is_cpu() const { return type == DeviceType::kCpu; }
  const char* type_name() const { return is_cpu() ? "cpu" : "cuda"; }
  bool operator==(const Device&) const = default;
};

std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace oneflow
