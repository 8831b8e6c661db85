#include "oneflow/device/direct_allocator.h"

#include <algorithm>

#include "oneflow/common/logging.h"

namespace oneflow {
namespace {

// An atomic add to a narrower element swaps the whole word around it.
size_t in_whole_words(size_t bytes) { return std::max(bytes + (-bytes & 3), size_t{4}); }

}  // namespace

bool wants_direct_allocator() {
  static const bool wanted = env_flag("ONEFLOW_DEBUG_NO_MEMORY_CACHE", false);
  return wanted;
}

DirectAllocator::DirectAllocator(std::string name, std::unique_ptr<MemorySource> source)
    : Allocator(std::move(name), source->capacity()), source_(std::move(source)) {}

void* DirectAllocator::allocate(size_t bytes, const Stream* /*pool*/) {
  const std::lock_guard guard(mutex_);
  void* block = source_->acquire(in_whole_words(bytes));
  if (block == nullptr) fail_out_of_memory(bytes, bytes_);
  bytes_ += bytes;
  peak_ = std::max(peak_, bytes_);
  return block;
}

void DirectAllocator::free(void* block, size_t bytes) {
  const std::lock_guard guard(mutex_);
  bytes_ -= bytes;
  try {
    source_->give_back(block, in_whole_words(bytes));
  } catch (const Error& error) {
    // Destructors free blocks. The device is broken, which the next wait reports.
    OF_LOG(kLogSetup, "a block was not freed: ", error.what());
  }
}

MemoryStats DirectAllocator::stats() {
  const std::lock_guard guard(mutex_);
  return {bytes_, peak_, bytes_, peak_};
}

void DirectAllocator::reset_peaks() {
  const std::lock_guard guard(mutex_);
  peak_ = bytes_;
}

}  // namespace oneflow
