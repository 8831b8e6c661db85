#include "oneflow/device/caching_allocator.h"

#include <algorithm>
#include <utility>

#include "oneflow/common/error.h"

namespace oneflow {
namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kGranule = 512;
constexpr size_t kLargestSmallBlock = kMiB;
constexpr size_t kPage = 2 * kMiB;
// Blocks up to half this size share segments of this size.
constexpr size_t kSharedSegment = 20 * kMiB;
constexpr size_t kCacheSlack = 128 * kMiB;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }
size_t block_size(size_t bytes) { return round_up(std::max<size_t>(bytes, 1), kGranule); }

}  // namespace

CachingAllocator::CachingAllocator(std::string name, std::unique_ptr<MemorySource> source)
    : Allocator(std::move(name), source->capacity()), source_(std::move(source)) {}

// The pools' streams may be gone by now.
CachingAllocator::~CachingAllocator() {
  for (const auto& [address, block] : blocks_) {
    const auto after = blocks_.upper_bound(address);
    const bool alone = after == blocks_.end() || after->second.segment != block.segment;
    if (!block.in_use && address == block.segment && alone) source_->give_back(address, block.size);
  }
}

CachingAllocator::FreeKey CachingAllocator::key_of(Blocks::iterator block) {
  return {block->second.bin, block->second.size, block->first};
}

void* CachingAllocator::allocate(size_t bytes, const Stream* pool) {
  return take_best_fit(bytes, pool, Kind::kSmall);
}

void* CachingAllocator::allocate_apart(size_t bytes, const Stream* pool) {
  return take_best_fit(bytes, pool, Kind::kSmallApart);
}

void* CachingAllocator::take_best_fit(size_t bytes, const Stream* pool, Kind small_kind) {
  const size_t size = block_size(bytes);
  const Bin bin{pool, size <= kLargestSmallBlock ? small_kind : Kind::kLarge};

  const std::lock_guard guard(mutex_);
  Blocks::iterator block;
  const auto fit = free_.lower_bound({bin, size, nullptr});
  if (fit != free_.end() && std::get<Bin>(*fit) == bin) {
    block = blocks_.find(std::get<char*>(*fit));
    free_.erase(fit);
  } else {
    block = add_segment(size, bin);
  }
  take_front(block, size);
  return block->first;
}

bool CachingAllocator::allocate_at(void* block, size_t bytes, const Stream* pool) {
  const size_t size = block_size(bytes);
  auto* const address = static_cast<char*>(block);

  const std::lock_guard guard(mutex_);
  auto around = blocks_.upper_bound(address);
  if (around == blocks_.begin()) return false;
  const Block& found = (--around)->second;
  const auto before = static_cast<size_t>(address - around->first);
  if (found.in_use || found.bin.first != pool || before + size > found.size ||
      (found.bin.second == Kind::kLarge) != (size > kLargestSmallBlock)) {
    return false;
  }
  free_.erase(key_of(around));
  if (before != 0) {
    const auto front = std::exchange(around, split(around, before));
    free_.insert(key_of(front));
  }
  take_front(around, size);
  return true;
}

CachingAllocator::Blocks::iterator CachingAllocator::split(Blocks::iterator block, size_t size) {
  Block rest = block->second;
  rest.size -= size;
  block->second.size = size;
  return blocks_.emplace_hint(std::next(block), block->first + size, rest);
}

void CachingAllocator::take_front(Blocks::iterator block, size_t size) {
  if (block->second.size > size) free_.insert(key_of(split(block, size)));
  block->second.in_use = true;
  stats_.allocated += size;
  stats_.peak_allocated = std::max(stats_.peak_allocated, stats_.allocated);
  high_water_ = std::max(high_water_, stats_.allocated);
}

CachingAllocator::Blocks::iterator CachingAllocator::add_segment(size_t size, Bin bin) {
  const size_t least = round_up(size, kPage);
  size_t bytes = bin.second == Kind::kLarge && size <= kSharedSegment / 2 ? kSharedSegment : least;
  if (stats_.reserved + bytes > 2 * std::max(high_water_, stats_.allocated + size) + kCacheSlack) {
    give_back_free_segments();
  }
  void* memory = source_->acquire(bytes);
  if (memory == nullptr) {
    give_back_free_segments();
    bytes = least;
    memory = source_->acquire(bytes);
  }
  if (memory == nullptr) fail_out_of_memory(size, stats_.allocated);

  stats_.reserved += bytes;
  stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
  auto* segment = static_cast<char*>(memory);
  return blocks_.emplace(segment, Block{segment, bytes, bin, false}).first;
}

bool CachingAllocator::is_free_neighbour(Blocks::iterator block, Blocks::iterator other) const {
  return other != blocks_.end() && !other->second.in_use &&
         other->second.segment == block->second.segment;
}

void CachingAllocator::free(void* block, size_t /*bytes*/) {
  const std::lock_guard guard(mutex_);
  auto freed = blocks_.find(static_cast<char*>(block));
  OF_ASSERT(freed != blocks_.end() && freed->second.in_use);
  freed->second.in_use = false;
  stats_.allocated -= freed->second.size;

  if (const auto after = std::next(freed); is_free_neighbour(freed, after)) {
    free_.erase(key_of(after));
    freed->second.size += after->second.size;
    blocks_.erase(after);
  }
  if (freed != blocks_.begin() && is_free_neighbour(freed, std::prev(freed))) {
    const auto before = std::prev(freed);
    free_.erase(key_of(before));
    before->second.size += freed->second.size;
    blocks_.erase(freed);
    freed = before;
  }
  free_.insert(key_of(freed));
}

void CachingAllocator::give_back_free_segments() {
  std::erase_if(free_, [&](const FreeKey& key) {
    const Stream* pool = std::get<Bin>(key).first;
    if (pool != nullptr && pool->defers_launches) return false;
    const auto block = blocks_.find(std::get<char*>(key));
    const auto after = std::next(block);
    char* segment = block->second.segment;
    if (block->first != segment || (after != blocks_.end() && after->second.segment == segment)) {
      return false;
    }
    source_->give_back(segment, block->second.size);
    stats_.reserved -= block->second.size;
    blocks_.erase(block);
    return true;
  });
}

void CachingAllocator::empty_cache() {
  const std::lock_guard guard(mutex_);
  give_back_free_segments();
  high_water_ = stats_.allocated;
}

MemoryStats CachingAllocator::stats() {
  const std::lock_guard guard(mutex_);
  return stats_;
}

void CachingAllocator::reset_peaks() {
  const std::lock_guard guard(mutex_);
  stats_.peak_allocated = stats_.allocated;
  stats_.peak_reserved = stats_.reserved;
}

}  // namespace oneflow
