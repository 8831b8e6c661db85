#pragma once

#include "oneflow/device/caching_allocator.h"

namespace oneflow {

// Ordinary host memory, aligned to 64 bytes. Small blocks come from malloc, which is quicker for
// them, and are left out of the statistics. Large ones are cached, which spares their page faults.
class HostAllocator final : public CachingAllocator {
 public:
  HostAllocator();
  void* allocate(size_t bytes, const Stream* pool) override;
  void free(void* block, size_t bytes) override;
};

}  // namespace oneflow
