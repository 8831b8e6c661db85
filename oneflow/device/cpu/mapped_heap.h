#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <utility>

#include "oneflow/device/cpu/page_cache.h"

namespace oneflow {

// Cuts blocks out of anonymous mappings, best fit first, and merges free neighbours. A mapping is
// only addresses: `pages` says which of its free parts hold memory.
class MappedHeap {
 public:
  explicit MappedHeap(PageCache& pages) : pages_(pages) {}
  MappedHeap(const MappedHeap&) = delete;
  MappedHeap& operator=(const MappedHeap&) = delete;
  ~MappedHeap() { unmap_free_pages(); }

  // Null if the system maps no more.
  char* allocate(size_t bytes);
  void free(char* block, size_t bytes);
  void unmap_free_pages() { unmap_holes(false); }

 private:
  using Ranges = std::map<char*, size_t>;

  bool map(size_t bytes);
  void unmap_holes(bool only_whole_mappings);
  void add_hole(char* start, size_t bytes);
  void remove_hole(Ranges::iterator hole);

  PageCache& pages_;
  Ranges mappings_;
  size_t mapped_bytes_ = 0;
  Ranges holes_;
  std::set<std::pair<size_t, char*>> holes_by_size_;
};

}  // namespace oneflow
