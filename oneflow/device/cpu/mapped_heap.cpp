#include "oneflow/device/cpu/mapped_heap.h"

#include <sys/mman.h>

#include <algorithm>

namespace oneflow {
namespace {

constexpr size_t kPage = PageCache::kPage;
constexpr size_t kSmallestMapping = 16 * kPage;

}  // namespace

char* MappedHeap::allocate(size_t bytes) {
  auto fit = holes_by_size_.lower_bound({bytes, nullptr});
  if (fit == holes_by_size_.end()) {
    // Only neighbours in one mapping merge, so those that have proved too small make way for one
    // with room to grow.
    const size_t roomy = std::max({bytes + bytes / 2, mapped_bytes_ / 2, kSmallestMapping});
    unmap_holes(true);
    if (!map(roomy) && !map(bytes)) return nullptr;
    fit = holes_by_size_.lower_bound({bytes, nullptr});
  }
  const auto [size, block] = *fit;
  remove_hole(holes_.find(block));
  if (size > bytes) add_hole(block + bytes, size - bytes);
  pages_.on_allocate(block, bytes, PageCache::Clock::now());
  return block;
}

void MappedHeap::free(char* block, size_t bytes) {
  pages_.on_free(block, bytes, PageCache::Clock::now());
  if (const auto after = holes_.find(block + bytes);
      after != holes_.end() && !mappings_.contains(after->first)) {
    bytes += after->second;
    remove_hole(after);
  }
  auto before = holes_.lower_bound(block);
  if (before != holes_.begin() && !mappings_.contains(block)) {
    --before;
    if (before->first + before->second == block) {
      block = before->first;
      bytes += before->second;
      remove_hole(before);
    }
  }
  add_hole(block, bytes);
}

void MappedHeap::unmap_holes(bool only_whole_mappings) {
  for (auto next = holes_.begin(); next != holes_.end();) {
    const auto hole = next++;
    const auto [start, bytes] = *hole;
    const size_t before = -reinterpret_cast<uintptr_t>(start) % kPage;
    if (bytes < before + kPage) continue;
    const auto mapping = std::prev(mappings_.upper_bound(start));
    if (only_whole_mappings && bytes != mapping->second) continue;
    char* first = start + before;
    const size_t unmapped = (bytes - before) / kPage * kPage;
    char* end = first + unmapped;

    const auto [mapping_start, mapping_bytes] = *mapping;
    mappings_.erase(mapping);
    if (mapping_start < first) mappings_.emplace(mapping_start, first - mapping_start);
    if (char* last = mapping_start + mapping_bytes; end < last) mappings_.emplace(end, last - end);
    remove_hole(hole);
    if (before != 0) add_hole(start, before);
    if (end < start + bytes) add_hole(end, start + bytes - end);
    pages_.forget(first, unmapped);
    munmap(first, unmapped);
    mapped_bytes_ -= unmapped;
  }
}

bool MappedHeap::map(size_t bytes) {
  bytes = (bytes + kPage - 1) / kPage * kPage;
  void* memory = mmap(nullptr, bytes + kPage, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return false;
  const size_t gap = -reinterpret_cast<uintptr_t>(memory) % kPage;
  char* start = static_cast<char*>(memory) + gap;
  if (gap != 0) munmap(memory, gap);
  munmap(start + bytes, kPage - gap);
  madvise(start, bytes, MADV_HUGEPAGE);
  mappings_.emplace(start, bytes);
  mapped_bytes_ += bytes;
  add_hole(start, bytes);
  return true;
}

void MappedHeap::add_hole(char* start, size_t bytes) {
  holes_.emplace(start, bytes);
  holes_by_size_.emplace(bytes, start);
}

void MappedHeap::remove_hole(Ranges::iterator hole) {
  holes_by_size_.erase({hole->second, hole->first});
  holes_.erase(hole);
}

}  // namespace oneflow
