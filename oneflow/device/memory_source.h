#pragma once

#include <cstddef>

namespace oneflow {

// Where a caching allocator gets its segments. Any thread may call it.
class MemorySource {
 public:
  virtual ~MemorySource() = default;
  // Aligned to at least 256 bytes; null when there is not enough memory.
  virtual void* acquire(size_t bytes) = 0;
  // Waits first for any launched work that may still use the segment.
  virtual void give_back(void* segment, size_t bytes) = 0;
  // How much memory there is in all, free or not.
  virtual size_t capacity() = 0;
};

}  // namespace oneflow
