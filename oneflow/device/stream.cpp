#include "oneflow/device/stream.h"

#include "oneflow/common/error.h"

namespace oneflow {

std::string Stream::name() const {
  constexpr const char* kSuffixes[kStreamRoleCount] = {"", "_h2d", "_d2h", "_comm"};
  const std::string kind = concat(device_.type_name(), kSuffixes[static_cast<int>(role_)]);
  return device_.index < 0 ? kind : concat(kind, ':', int{device_.index});
}

}  // namespace oneflow
