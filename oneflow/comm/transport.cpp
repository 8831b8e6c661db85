#include "oneflow/comm/transport.h"

#include <array>

namespace oneflow::comm {
namespace {

std::array<TransportFactory, 2> factories;

}  // namespace

TransportRegistration::TransportRegistration(DeviceType device, TransportFactory factory) {
  factories[static_cast<size_t>(device)] = factory;
}

std::shared_ptr<Transport> make_transport(DeviceType device) {
  const TransportFactory factory = factories[static_cast<size_t>(device)];
  OF_ASSERT(factory != nullptr);
  return factory();
}

}  // namespace oneflow::comm
