#pragma once

#include <memory>

#include "oneflow/device/allocator.h"

namespace oneflow {

// Ordinary host memory, aligned to 64 bytes. Small blocks come from malloc, which is quicker for
// them, and are left out of the statistics. page_cache.h says when the others' memory goes back.
class HostAllocator final : public Allocator {
 public:
  HostAllocator();
  void* allocate(size_t bytes, const Stream* pool) override;
  void free(void* block, size_t bytes) override;
  void empty_cache() override;
  MemoryStats stats() override;
  void reset_peaks() override;
  void lock() override;
  void unlock() override;

 private:
  struct Heaps;
  // Shared with the thread that releases stale pages.
  std::shared_ptr<Heaps> heaps_;
};

}  // namespace oneflow
