#include "oneflow/device/cuda/memory.h"

#include <unistd.h>

#include "oneflow/device/cuda/context.h"

namespace oneflow::cuda {
namespace {

// Running out of memory is an answer; any other failure is an error.
bool allocated(cudaError_t status) {
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return false;
  }
  check(status, "allocate memory");
  return true;
}

}  // namespace

void* DeviceMemory::acquire(size_t bytes) {
  const DeviceScope scope(index_);
  void* segment = nullptr;
  return allocated(cudaMalloc(&segment, bytes)) ? segment : nullptr;
}

void DeviceMemory::give_back(void* segment, size_t /*bytes*/) {
  // Another device's stream may be copying from the segment.
  synchronize_used_devices();
  const DeviceScope scope(index_);
  check(cudaFree(segment), "free device memory");
}

void* PinnedMemory::acquire(size_t bytes) {
  const DeviceScope scope(index_);
  void* segment = nullptr;
  return allocated(cudaHostAlloc(&segment, bytes, cudaHostAllocPortable)) ? segment : nullptr;
}

void PinnedMemory::give_back(void* segment, size_t /*bytes*/) {
  synchronize_used_devices();
  const DeviceScope scope(index_);
  check(cudaFreeHost(segment), "free pinned memory");
}

size_t PinnedMemory::capacity() {
  return static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

}  // namespace oneflow::cuda
