#include "oneflow/device/cuda/fault_board.h"

#include <cstring>

namespace oneflow::cuda {

CudaFaultBoard::CudaFaultBoard(cudaStream_t stream) {
  constexpr size_t kBytes = kSlots * sizeof(FaultRecord);
  void* host = nullptr;
  void* mapped = nullptr;
  void* bits = nullptr;
  check(cudaHostAlloc(&host, kBytes, cudaHostAllocMapped), "allocate fault records");
  std::memset(host, 0, kBytes);
  check(cudaHostGetDevicePointer(&mapped, host, 0), "map fault records");
  check(cudaMalloc(&bits, 2 * sizeof(*failed_bits_)), "allocate fault bits");
  check(cudaMemsetAsync(bits, 0, 2 * sizeof(*failed_bits_), stream), "clear fault bits");
  records_ = static_cast<FaultRecord*>(host);
  device_records_ = static_cast<FaultRecord*>(mapped);
  failed_bits_ = static_cast<unsigned long long*>(bits);
}

FaultRecord CudaFaultBoard::read(int slot) {
  return {.value = records_[slot].value, .failed = records_[slot].failed};
}

void CudaFaultBoard::reset(int slot) {
  records_[slot].value = 0;
  records_[slot].failed = 0;
  stale_bits_ |= uint64_t{1} << slot;
}

}  // namespace oneflow::cuda
