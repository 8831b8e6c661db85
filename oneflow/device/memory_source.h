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

  // Addresses without memory behind them, which last as long as the source. Null if it has none to
  // give. Then acquire_at() puts memory at some of them, and give_back_at() takes the same away.
  // All sizes and places are whole pages of kPageBytes.
  virtual char* reserve_addresses(size_t /*bytes*/) { return nullptr; }
  virtual bool acquire_at(char* /*address*/, size_t /*bytes*/) { return false; }
  virtual void give_back_at(char* /*address*/, size_t /*bytes*/) {}

  static constexpr size_t kPageBytes = size_t{2} << 20;
};

}  // namespace oneflow
