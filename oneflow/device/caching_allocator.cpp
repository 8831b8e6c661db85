#include "oneflow/device/caching_allocator.h"

#include <algorithm>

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

}  // namespace

CachingAllocator::CachingAllocator(std::string name, std::unique_ptr<MemorySource> source)
    : Allocator(std::move(name), source->capacity()), source_(std::move(source)) {}

CachingAllocator::~CachingAllocator() { give_back_free_segments(); }

CachingAllocator::FreeKey CachingAllocator::key_of(Blocks::iterator block) {
  return {block->second.bin, block->second.size, block->first};
}

void* CachingAllocator::allocate(size_t bytes, const Stream* pool) {
  const size_t size = round_up(std::max<size_t>(bytes, 1), kGranule);
  const bool small = size <= kLargestSmallBlock;
  const Bin bin{pool, small};

  const std::lock_guard guard(mutex_);
  Blocks::iterator block;
  const auto fit = free_.lower_bound({bin, size, nullptr});
  if (fit != free_.end() && std::get<Bin>(*fit) == bin) {
    block = blocks_.find(std::get<char*>(*fit));
    free_.erase(fit);
  } else {
    block = add_segment(size, bin);
  }

  Block& taken = block->second;
  const size_t rest = taken.size - size;
  if (rest > (small ? 0 : kLargestSmallBlock)) {
    taken.size = size;
    free_.insert(key_of(blocks_.emplace_hint(std::next(block), block->first + size,
                                             Block{taken.segment, rest, bin, false})));
  }
  taken.in_use = true;
  stats_.allocated += taken.size;
  stats_.peak_allocated = std::max(stats_.peak_allocated, stats_.allocated);
  high_water_ = std::max(high_water_, stats_.allocated);
  return block->first;
}

CachingAllocator::Blocks::iterator CachingAllocator::add_segment(size_t size, Bin bin) {
  const size_t least = round_up(size, kPage);
  size_t bytes = !bin.second && size <= kSharedSegment / 2 ? kSharedSegment : least;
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
