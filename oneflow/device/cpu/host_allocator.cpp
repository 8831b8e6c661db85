#include "oneflow/device/cpu/host_allocator.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

namespace oneflow {
namespace {

constexpr size_t kLargestMallocBlock = size_t{32} << 10;
constexpr size_t kAlignment = 64;

class MappedMemory final : public MemorySource {
 public:
  void* acquire(size_t bytes) override {
    void* segment =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (segment == MAP_FAILED) return nullptr;
    madvise(segment, bytes, MADV_HUGEPAGE);
    return segment;
  }
  void give_back(void* segment, size_t bytes) override { munmap(segment, bytes); }

  // Linux maps more than it has, and kills the process that touches too much. So this figure, not a
  // failed mmap, is what usually turns a request that is too large into an error.
  size_t capacity() override {
    struct sysinfo info {};
    sysinfo(&info);
    size_t memory = info.totalram * info.mem_unit;
    size_t container_limit = 0;
    if (std::ifstream("/sys/fs/cgroup/memory.max") >> container_limit) {
      memory = std::min(memory, container_limit);
    }
    return memory + info.totalswap * info.mem_unit;
  }
};

}  // namespace

HostAllocator::HostAllocator() : CachingAllocator("cpu", std::make_unique<MappedMemory>()) {}

// A small block is preceded by one byte that holds its distance from what malloc returned.
void* HostAllocator::allocate_for(Owner owner, size_t bytes, const Stream* pool) {
  if (bytes > kLargestMallocBlock) return CachingAllocator::allocate_for(owner, bytes, pool);
  auto* start = static_cast<uint8_t*>(std::malloc(bytes + kAlignment));
  if (start == nullptr) fail_out_of_memory(bytes, stats().allocated);
  const size_t gap = kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment;
  start[gap - 1] = static_cast<uint8_t>(gap);
  return start + gap;
}

void HostAllocator::free(void* block, size_t bytes) {
  if (bytes > kLargestMallocBlock) {
    CachingAllocator::free(block, bytes);
  } else {
    auto* aligned = static_cast<uint8_t*>(block);
    std::free(aligned - aligned[-1]);
  }
}

}  // namespace oneflow
