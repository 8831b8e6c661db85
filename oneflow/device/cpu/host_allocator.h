#pragma once

#include "oneflow/device/caching_allocator.h"

namespace oneflow {

// Ordinary host memory, aligned to 64 bytes. Small blocks come from malloc, which is quicker for
// them, and are left out of the statistics. Large ones are cached, which spares their page faults.
class HostAllocator final : public CachingAllocator {
 public:
  HostAllocator();
  void* allocate_for(Owner owner, size_t bytes, const Stream* pool) override;
  // No host stream replays, so none needs these.
  void* allocate_cached(Owner /*owner*/, size_t /*bytes*/, const Stream* /*pool*/) override {
    return nullptr;
  }
  bool allocate_at(void* /*block*/, size_t /*bytes*/, const Stream* /*pool*/) override {
    return false;
  }
  void free(void* block, size_t bytes) override;
};

}  // namespace oneflow
