#include "oneflow/vm/kernel.h"

#include <array>
#include <atomic>

namespace oneflow::vm {
namespace {

// An open-addressed table, so that a back end can register while other threads look up.
struct Slot {
  std::atomic<uint32_t> id;
  KernelFunction function;
};
constexpr uint32_t kSlotCount = 1024;

// The slot that holds `id`, or the empty one where it belongs.
Slot& slot_for(DeviceType device, uint32_t id) {
  static std::array<std::array<Slot, kSlotCount>, 2> tables;
  auto& table = tables[static_cast<size_t>(device)];
  for (uint32_t probe = id;; ++probe) {
    Slot& slot = table[probe % kSlotCount];
    const uint32_t found = slot.id.load(std::memory_order_acquire);
    if (found == id || found == 0) return slot;
  }
}

}  // namespace

Error IndexRange::error(int64_t index) const {
  if (complaint[0] != '\0')
    return {ErrorKind::kRuntime, std::string(complaint, strnlen(complaint, sizeof(complaint)))};
  return {ErrorKind::kIndex,
          concat("index ", index, " is out of bounds for a dimension of size ", size)};
}

KernelRegistration::KernelRegistration(DeviceType device, const KernelSpec& spec,
                                       KernelFunction function) {
  Slot& slot = slot_for(device, spec.id);
  OF_ASSERT(slot.function == nullptr);
  slot.function = function;
  slot.id.store(spec.id, std::memory_order_release);
}

KernelFunction find_kernel(DeviceType device, const KernelSpec& spec) {
  const KernelFunction function = slot_for(device, spec.id).function;
  OF_CHECK_AS(kNotImplemented, function != nullptr, "there is no ", Device{device}, " kernel for ",
              spec.name);
  return function;
}

}  // namespace oneflow::vm
