#include "oneflow/device/cpu/page_cache.h"

#include <sys/mman.h>

#include <algorithm>
#include <ranges>

namespace oneflow {
namespace {

// Beside a step that takes longer, the time of its page faults is small.
constexpr auto kLongestStep = std::chrono::seconds(20);

auto pages_of(const char* block, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(block);
  return std::views::iota(address / PageCache::kPage, (address + bytes - 1) / PageCache::kPage + 1);
}

}  // namespace

void PageCache::on_allocate(const char* block, size_t bytes, Clock::time_point now) {
  for (const uintptr_t number : pages_of(block, bytes)) {
    Page& page = pages_[number];
    if (page.blocks++ > 0) continue;
    ++busy_;
    if (page.resident) {
      idle_.erase({page.idle_since, number});
    } else if (page.idle_since > now - kLongestStep) {
      // Two, because the next step may spread a little further than this one.
      allowance_ = std::min(allowance_ + 2, most_resident_ + kLeastAllowance);
      patience_ = std::max(patience_, 2 * (now - page.idle_since));
    }
    page.resident = true;
  }
  most_busy_ = std::max(most_busy_, busy_);
  // Holes that no block fits must not add up.
  const size_t limit = std::min(2 * most_busy_ + kLeastAllowance, most_resident_);
  while (!idle_.empty() && busy_ + idle_.size() > limit) release_oldest();
}

void PageCache::on_free(const char* block, size_t bytes, Clock::time_point now) {
  for (const uintptr_t number : pages_of(block, bytes)) {
    Page& page = pages_[number];
    if (--page.blocks > 0) continue;
    --busy_;
    page.idle_since = now;
    idle_.emplace_hint(idle_.end(), now, number);
  }
  while (idle_.size() > allowance_) release_oldest();
}

void PageCache::forget(const char* first, size_t bytes) {
  for (const uintptr_t number : pages_of(first, bytes)) {
    if (const auto page = pages_.extract(number)) idle_.erase({page.mapped().idle_since, number});
  }
}

void PageCache::release_stale(Clock::time_point now) {
  if (!has_surplus() || now - idle_.begin()->first < patience_) return;
  while (has_surplus() && now - idle_.begin()->first >= patience_) release_oldest();
  if (has_surplus()) return;
  allowance_ = kLeastAllowance;
  patience_ = kLeastPatience;
  most_busy_ = busy_;
}

void PageCache::release_all() {
  while (!idle_.empty()) release_oldest();
  most_busy_ = busy_;
}

void PageCache::release_oldest() {
  const uintptr_t number = idle_.extract(idle_.begin()).value().second;
  pages_[number].resident = false;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  madvise(reinterpret_cast<void*>(number * kPage), kPage, MADV_DONTNEED);
}

}  // namespace oneflow
