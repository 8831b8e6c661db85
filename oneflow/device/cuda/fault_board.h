#pragma once

#include <atomic>
#include <cstdint>

#include "oneflow/device/cuda/driver.h"
#include "oneflow/device/stream.h"

namespace oneflow::cuda {

// The records are in mapped host memory, so the host reads one without a copy. The word of failed
// bits is in device memory, where every guarded kernel can afford to test it.
//
// reset() launches nothing. It marks the slot's bit as stale: guards leave stale bits out, and the
// next index check clears them on the device before it can set one again.
class CudaFaultBoard final : public FaultBoard {
 public:
  // The device of `stream` is current.
  explicit CudaFaultBoard(cudaStream_t stream);

  FaultRecord read(int slot) override;
  void reset(int slot) override;

  // Addresses for kernels.
  FaultRecord* device_record(int slot) const { return device_records_ + slot; }
  unsigned long long* failed_bits() const { return failed_bits_; }
  // The word that kernels in graphs test instead: see vm::kArmGuard.
  unsigned long long* graph_bits() const { return failed_bits_ + 1; }

  uint64_t stale_bits() const { return stale_bits_.load(); }
  // Called once a kernel that clears these bits has been launched.
  void mark_cleared(uint64_t bits) { stale_bits_ &= ~bits; }

 private:
  volatile FaultRecord* records_;
  FaultRecord* device_records_;
  unsigned long long* failed_bits_;
  std::atomic<uint64_t> stale_bits_ = 0;
};

}  // namespace oneflow::cuda
