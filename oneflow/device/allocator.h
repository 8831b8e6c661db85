#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "oneflow/device/stream.h"

namespace oneflow {

struct MemoryStats {
  size_t allocated = 0;  // in blocks that are in use
  size_t peak_allocated = 0;
  size_t reserved = 0;  // taken from the system: in use or cached
  size_t peak_reserved = 0;
};

// Memory of one kind. Any thread may call it.
class Allocator {
 public:
  struct Owner {
    uint64_t id = 0;  // 0 is nobody
  };

  // `name` is for messages; `capacity` is how much memory of this kind exists.
  Allocator(std::string name, size_t capacity) : name_(std::move(name)), capacity_(capacity) {}
  virtual ~Allocator() = default;

  // A freed block is handed out again at once, but only within its pool. Work in flight on an
  // asynchronous stream may still use it, so each such stream has a pool; null is the pool of
  // blocks that are idle when they are freed. Throws an out-of-memory Error if emptying the cache
  // does not make room.
  virtual void* allocate(size_t bytes, const Stream* pool) = 0;
  // Takes the block at this address, if it lies free in the pool.
  virtual bool allocate_at(void* /*block*/, size_t /*bytes*/, const Stream* /*pool*/) {
    return false;
  }
  // An owner that asks again tends to get the block that it had before.
  virtual void* allocate_for(Owner /*owner*/, size_t bytes, const Stream* pool) {
    return allocate(bytes, pool);
  }
  // Null if that would have to ask the system.
  virtual void* allocate_cached(Owner /*owner*/, size_t /*bytes*/, const Stream* /*pool*/) {
    return nullptr;
  }
  virtual void free(void* block, size_t bytes) = 0;
  virtual void empty_cache() = 0;
  virtual MemoryStats stats() = 0;
  virtual void reset_peaks() = 0;
  // Held across fork(), so that the child does not inherit a half-made change.
  virtual void lock() = 0;
  virtual void unlock() = 0;

  // Counts the bytes of live tensors, bound or not, and throws if they cannot all fit.
  void promise(size_t bytes);
  void retract(size_t bytes) { promised_.fetch_sub(bytes, std::memory_order_relaxed); }

  size_t capacity() const { return capacity_; }

 protected:
  [[noreturn]] void fail_out_of_memory(size_t wanted, size_t in_use) const;

 private:
  std::string name_;
  size_t capacity_;
  std::atomic<size_t> promised_ = 0;
};

}  // namespace oneflow
