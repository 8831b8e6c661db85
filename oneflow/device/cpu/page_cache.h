#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <set>
#include <unordered_map>

namespace oneflow {

// Decides which of a heap's unused pages stay resident. Freed memory goes back to the system at
// once, but for a small allowance. A loop would then pay for the same page faults in every step, so
// each page that is soon wanted again raises the allowance, and the time that an unused page is
// kept. Both fall back when pages stay unused for longer than that.
class PageCache {
 public:
  using Clock = std::chrono::steady_clock;
  // A huge page, so that giving back never splits one.
  static constexpr size_t kPage = size_t{2} << 20;

  // `capacity` is the machine's memory.
  explicit PageCache(size_t capacity) : most_resident_(capacity / 4 * 3 / kPage) {}

  void on_allocate(const char* block, size_t bytes, Clock::time_point now);
  void on_free(const char* block, size_t bytes, Clock::time_point now);
  // The pages have no blocks, and are about to be unmapped.
  void forget(const char* first, size_t bytes);
  void release_stale(Clock::time_point now);
  void release_all();

  // Whether release_stale() may yet have something to do.
  bool has_surplus() const { return idle_.size() > kLeastAllowance; }
  size_t resident_bytes() const { return (busy_ + idle_.size()) * kPage; }

 private:
  static constexpr size_t kLeastAllowance = 32;
  static constexpr Clock::duration kLeastPatience = std::chrono::seconds(1);

  struct Page {
    uint32_t blocks = 0;
    bool resident = false;
    Clock::time_point idle_since = Clock::time_point::min();
  };

  void release_oldest();

  // By their addresses over kPage. All counts are of pages.
  std::unordered_map<uintptr_t, Page> pages_;
  std::set<std::pair<Clock::time_point, uintptr_t>> idle_;  // resident, and without blocks
  size_t busy_ = 0;
  size_t most_busy_ = 0;
  size_t most_resident_;
  size_t allowance_ = kLeastAllowance;
  Clock::duration patience_ = kLeastPatience;
};

}  // namespace oneflow
