#include "oneflow/tensor/growth.h"

#include <utility>

#include "oneflow/tensor/memory.h"
#include "oneflow/tensor/tracer.h"
#include "oneflow/vm/storage.h"

namespace oneflow {

bool can_grow_storage(const Tensor& tensor) {
  const vm::Storage& storage = *tensor.data().storage;
  // data_ptr() counts as a sharer for good, but promises nothing beyond a resize.
  const int by_address = storage.address_taken && storage.device.is_cpu() ? 1 : 0;
  return storage.allocator != nullptr && storage.sharers == by_address &&
         current_tracer() == nullptr;
}

void grow_storage(const Tensor& tensor, const Tensor& larger) {
  vm::Storage& storage = *tensor.data().storage;
  vm::Storage& other = *larger.data().storage;
  // Other threads run during a wait, so the storage that they can reach is waited for last.
  const MemoryLease new_memory(larger);
  const MemoryLease old_memory(tensor);
  // The release of `larger` returns the old memory.
  std::swap(storage.data, other.data);
  std::swap(storage.bytes, other.bytes);
  std::swap(storage.allocator, other.allocator);
  std::swap(storage.site, other.site);
  std::swap(storage.iteration, other.iteration);
}

}  // namespace oneflow
