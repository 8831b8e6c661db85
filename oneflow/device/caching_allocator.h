#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <tuple>

#include "oneflow/device/allocator.h"
#include "oneflow/device/memory_source.h"

namespace oneflow {

// Cuts blocks out of large segments, best fit first, and merges free neighbours. The cache stays
// bounded: before it grows past twice the most that has been in use, its free segments go back.
class CachingAllocator : public Allocator {
 public:
  CachingAllocator(std::string name, std::unique_ptr<MemorySource> source);
  ~CachingAllocator() override;

  void* allocate(size_t bytes, const Stream* pool) override;
  bool allocate_at(void* block, size_t bytes, const Stream* pool) override;
  void* allocate_apart(size_t bytes, const Stream* pool) override;
  void free(void* block, size_t bytes) override;
  void empty_cache() override;
  MemoryStats stats() override;
  void reset_peaks() override;
  void lock() override { mutex_.lock(); }
  void unlock() override { mutex_.unlock(); }

 private:
  // Small blocks have segments of their own, so that they do not keep large segments alive.
  enum class Kind : uint8_t { kLarge, kSmall, kSmallApart };
  using Bin = std::pair<const Stream*, Kind>;
  struct Block {
    char* segment;
    size_t size;
    Bin bin;
    bool in_use;
  };
  using Blocks = std::map<char*, Block>;
  using FreeKey = std::tuple<Bin, size_t, char*>;

  static FreeKey key_of(Blocks::iterator block);
  void* take_best_fit(size_t bytes, const Stream* pool, Kind small_kind);
  // These take a free block that is not in `free_`.
  Blocks::iterator split(Blocks::iterator block, size_t size);
  void take_front(Blocks::iterator block, size_t size);
  Blocks::iterator add_segment(size_t size, Bin bin);
  bool is_free_neighbour(Blocks::iterator block, Blocks::iterator other) const;
  void give_back_free_segments();

  std::unique_ptr<MemorySource> source_;
  std::mutex mutex_;
  Blocks blocks_;
  std::set<FreeKey> free_;
  MemoryStats stats_;
  size_t high_water_ = 0;  // unlike the peak, only empty_cache() resets it
};

}  // namespace oneflow
