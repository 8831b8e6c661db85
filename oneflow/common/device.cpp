#include "oneflow/common/device.h"

#include <charconv>

#include "oneflow/common/error.h"
#include "oneflow/common/meta_device.h"

namespace oneflow {

Device Device::parse(std::string_view text) {
  if (text == "meta") return kMetaDevice;
  const size_t colon = text.find(':');
  const std::string_view type = text.substr(0, colon);
  OF_CHECK(type == "cpu" || type == "cuda", "'", text,
           "' is not a device: expected 'cpu', 'cuda', 'cuda:N' or 'meta'");
  if (colon == std::string_view::npos) {
    return type == "cpu" ? Device{} : Device{DeviceType::kCuda};
  }
  const char* end = text.data() + text.size();
  int64_t index = 0;
  const auto [stop, status] = std::from_chars(text.data() + colon + 1, end, index);
  OF_CHECK(status == std::errc() && stop == end && index >= 0, "'", text,
           "' has an invalid device index");
  return type == "cpu" ? Device{} : cuda(index);
}

Device Device::cuda(int64_t index) {
  OF_CHECK(index >= 0 && index < kMaxDevices, "the device index ", index, " is out of range [0, ",
           kMaxDevices, ")");
  return {DeviceType::kCuda, static_cast<int8_t>(index)};
}

std::ostream& operator<<(std::ostream& out, Device device) {
  if (device == kMetaDevice) return out << "meta";
  out << device.type_name();
  return device.index >= 0 ? out << ':' << int{device.index} : out;
}

}  // namespace oneflow
