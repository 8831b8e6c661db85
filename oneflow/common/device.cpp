#include "oneflow/common/device.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "oneflow/common/device_names.h"
#include "oneflow/common/error.h"
#include "oneflow/common/meta_device.h"

namespace oneflow {
namespace {

// By DeviceType. See Note [Devices that are only names].
constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"cpu",    "cuda", "meta",          "fpga",   "hip",  "hpu",   "ideep",
     "ipu",    "lazy", "maia",          "mps",    "mtia", "ve",    "mkldnn",
     "opencl", "xla",  "privateuseone", "opengl", "xpu",  "vulkan"});
constexpr DeviceType kIndexedMeta{2};

Device with_index(DeviceType type, int64_t index) {
  OF_CHECK(index >= 0 && index < kMaxDevices, "the device index ", index, " is out of range [0, ",
           kMaxDevices, ")");
  return {type, static_cast<int8_t>(index)};
}

}  // namespace

Device parse_any_device(std::string_view text) {
  if (text == "meta") return kMetaDevice;
  const size_t colon = text.find(':');
  const auto* name = std::ranges::find(kTypeNames, text.substr(0, colon));
  OF_CHECK(name != kTypeNames.end(), "'", text,
           "' is not a device: expected 'cpu', 'cuda', 'cuda:N' or 'meta'");
  const auto type = static_cast<DeviceType>(name - kTypeNames.begin());
  if (colon == std::string_view::npos) return {type};
  const char* end = text.data() + text.size();
  int64_t index = 0;
  const auto [stop, status] = std::from_chars(text.data() + colon + 1, end, index);
  OF_CHECK(status == std::errc() && stop == end && index >= 0, "'", text,
           "' has an invalid device index");
  return type == DeviceType::kCpu ? Device{} : with_index(type, index);
}

std::string_view device_type_name(Device device) {
  return device == kMetaDevice ? "meta" : kTypeNames[static_cast<size_t>(device.type)];
}

Device usable(Device device) {
  if (device.type == kIndexedMeta) return kMetaDevice;
  OF_CHECK(device.type <= DeviceType::kCuda, "the device '", device,
           "' is not available: oneflow runs on 'cpu' and 'cuda'");
  return device;
}

Device Device::parse(std::string_view text) { return usable(parse_any_device(text)); }

Device Device::cuda(int64_t index) { return with_index(DeviceType::kCuda, index); }

std::ostream& operator<<(std::ostream& out, Device device) {
  out << device_type_name(device);
  return device.index >= 0 ? out << ':' << int{device.index} : out;
}

}  // namespace oneflow
