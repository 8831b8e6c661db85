#include "oneflow/vm/releases.h"

#include <algorithm>

#include "oneflow/vm/virtual_machine.h"
#include "oneflow/vm/worker.h"

namespace oneflow::vm {
namespace {

// Two blocks may always wait, however large, so that a copy can overlap the use of the last one.
constexpr size_t kAlwaysAllowed = 2;
constexpr size_t kMaxWaitingBytes = size_t{256} << 20;

bool is_finished(const Storage& storage) {
  return std::all_of(storage.other_uses.begin(), storage.other_uses.end(), [](const Position& use) {
    return use.worker->timeline().poll_complete(use.index);
  });
}

}  // namespace

void free_memory(Storage& storage) {
  if (storage.allocator != nullptr && storage.data != nullptr) {
    storage.allocator->free(storage.data, storage.bytes);
  }
}

void Releases::add(std::unique_ptr<Storage> storage) {
  if (!home_.machine().options().sync_on_release) {
    for (const Position& use : storage->other_uses) use.worker->timeline().wait_launched(use.index);
    storage->other_uses.clear();
  }
  if (storage->other_uses.empty()) {
    free(std::move(storage));
    return;
  }
  std::unique_lock guard(mutex_);
  waiting_bytes_ += storage->bytes;
  waiting_.push_back(std::move(storage));
  empty_ = false;
  while (waiting_.size() > kAlwaysAllowed && waiting_bytes_ > kMaxWaitingBytes) {
    std::unique_ptr<Storage> oldest = take_oldest();
    guard.unlock();
    for (const Position& use : oldest->other_uses) {
      use.worker->timeline().order_before(use.index, home_.stream());
    }
    free(std::move(oldest));
    guard.lock();
  }
}

void Releases::free_finished() {
  const std::lock_guard guard(mutex_);
  while (!waiting_.empty() && is_finished(*waiting_.front())) free(take_oldest());
}

void Releases::free_all(uint64_t before) {
  std::unique_lock guard(mutex_);
  while (!waiting_.empty() && waiting_.front()->release_order < before) {
    std::unique_ptr<Storage> oldest = take_oldest();
    guard.unlock();
    for (const Position& use : oldest->other_uses) use.worker->timeline().wait_complete(use.index);
    free(std::move(oldest));
    guard.lock();
  }
}

std::unique_ptr<Storage> Releases::take_oldest() {
  std::unique_ptr<Storage> oldest = std::move(waiting_.front());
  waiting_.pop_front();
  waiting_bytes_ -= oldest->bytes;
  empty_ = waiting_.empty();
  return oldest;
}

void Releases::free(std::unique_ptr<Storage> storage) {
  free_memory(*storage);
  if (storage->device.is_cpu()) held_host_bytes_ -= storage->bytes;
}

}  // namespace oneflow::vm
