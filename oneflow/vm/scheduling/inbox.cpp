#include "oneflow/vm/scheduling/inbox.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace oneflow::vm {
namespace {

using std::chrono::steady_clock;

// Waking a thread costs more than several ops, so an idle one looks for work this long first.
constexpr auto kSpinTime = std::chrono::microseconds(100);
// Each look takes a cache line away from the submitting thread.
constexpr auto kLookInterval = std::chrono::microseconds(2);

// These bound the memory that waits to be freed.
constexpr size_t kMostDiscarded = 1024;
constexpr size_t kMostOperandsReturned = 16;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

// Starts taking these bytes from the other thread's cache. That can take as long as half an op.
void claim(const void* first, size_t bytes) {
  constexpr size_t kLineBytes = 64;
  for (size_t offset = 0; offset < bytes + kLineBytes; offset += kLineBytes) {
    const char* line = static_cast<const char*>(first) + std::min(offset, bytes - 1);
#ifdef __x86_64__
    asm("prefetchw %0" ::"m"(*line));
#else
    __builtin_prefetch(line, 1);
#endif
  }
}

// Frees the last. The one that is freed next but one will be written as soon as it is reused.
template <class Block, class Claim>
void free_one(std::vector<Block>& blocks, Claim claim_block) {
  constexpr size_t kAhead = 2;
  if (blocks.empty()) return;
  blocks.pop_back();
  if (blocks.size() >= kAhead) claim_block(blocks[blocks.size() - kAhead]);
}

}  // namespace

uint64_t Inbox::push(Instruction&& instruction) {
  const bool is_release = instruction.released != nullptr;
  std::unique_lock guard(mutex_);
  queue_.push_back(std::move(instruction));
  const uint64_t index = submitted_.load(std::memory_order_relaxed) + 1;
  submitted_.store(index, std::memory_order_release);
  if (queue_.size() + 2 < queue_.capacity())
    claim(queue_.data() + queue_.size() + 2, sizeof(Instruction));
  if (being_freed_.operands.empty()) being_freed_.operands.swap(returned_.operands);
  if (being_freed_.storages.empty()) being_freed_.storages.swap(returned_.storages);
  wake(guard);

  // One at a time, so that malloc hands the same block out again from its cache.
  if (is_release) {
    free_one(being_freed_.storages, [](const auto& next) { claim(next.get(), sizeof(Storage)); });
  } else {
    free_one(being_freed_.operands,
             [](const auto& next) { claim(next.data(), next.capacity() * sizeof(Operand)); });
  }
  return index;
}

void Inbox::discard(std::vector<Operand> operands) {
  if (operands.capacity() != 0 && operands.capacity() <= kMostOperandsReturned &&
      discarded_.operands.size() < kMostDiscarded) {
    discarded_.operands.push_back(std::move(operands));
  }
}

void Inbox::discard(std::unique_ptr<Storage> storage) {
  if (storage != nullptr && discarded_.storages.size() < kMostDiscarded) {
    discarded_.storages.push_back(std::move(storage));
  }
}

std::vector<Instruction> Inbox::peek(uint64_t first_order) {
  const std::lock_guard guard(mutex_);
  return {std::ranges::lower_bound(queue_, first_order, {}, &Instruction::order), queue_.end()};
}

void Inbox::cut() {
  if (last_cut() == submitted()) return;
  std::unique_lock guard(mutex_);
  cuts_.push_back(submitted());
  last_cut_.store(cuts_.back(), std::memory_order_release);
  wake(guard);
}

void Inbox::close() {
  std::unique_lock guard(mutex_);
  closed_ = true;
  wake(guard);
}

void Inbox::wake(std::unique_lock<std::mutex>& guard) {
  const bool sleeping = std::exchange(sleeping_, false);
  guard.unlock();
  if (sleeping) arrival_.notify_one();
}

void Inbox::spin(size_t wanted) const {
  uint64_t seen = taken_;
  auto now = steady_clock::now();
  auto deadline = now + kSpinTime;
  while (now < deadline && last_cut() == last_cut_taken_) {
    const uint64_t count = submitted();
    if (count >= taken_ + wanted) return;
    if (std::exchange(seen, count) != count) deadline = now + kSpinTime;
    for (const auto next = now + kLookInterval; now < next; now = steady_clock::now()) relax();
  }
}

Inbox::Delivery Inbox::take(Window& window, size_t wanted,
                            std::optional<std::chrono::microseconds> patience) {
  spin(wanted);
  std::unique_lock guard(mutex_);
  const auto arrived = [&] {
    sleeping_ = queue_.empty() && cuts_.empty() && !closed_;
    return !sleeping_;
  };
  if (!patience) {
    arrival_.wait(guard, arrived);
  } else if (!arrival_.wait_for(guard, *patience, arrived)) {
    sleeping_ = false;
    return Delivery::kTimedOut;
  }
  if (queue_.empty() && cuts_.empty()) return Delivery::kClosed;
  batch_.swap(queue_);
  window.cuts.insert(window.cuts.end(), cuts_.begin(), cuts_.end());
  cuts_.clear();
  last_cut_taken_ = last_cut();
  if (returned_.operands.empty()) returned_.operands.swap(discarded_.operands);
  if (returned_.storages.empty()) returned_.storages.swap(discarded_.storages);
  guard.unlock();

  taken_ += batch_.size();
  std::vector<Instruction>& held = window.instructions;
  if (2 * window.front >= held.size()) {
    held.erase(held.begin(), held.begin() + static_cast<ptrdiff_t>(std::exchange(window.front, 0)));
  }
  if (held.empty()) {
    held.swap(batch_);
  } else {
    std::move(batch_.begin(), batch_.end(), std::back_inserter(held));
    batch_.clear();
  }
  return Delivery::kWork;
}

}  // namespace oneflow::vm
