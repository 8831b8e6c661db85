#pragma once

#include <atomic>

#include "oneflow/device/cuda/driver.h"
#include "oneflow/device/stream.h"

namespace oneflow::cuda {

// Borrows its handle from a pool. Giving it back early is safe: a stream that was told to wait for
// the handle waits for what it marked at that time.
class CudaEvent final : public Event {
 public:
  // Marks the work launched so far on `stream`, which belongs to `device`.
  CudaEvent(int device, cudaStream_t stream, bool timing);
  CudaEvent(const CudaEvent&) = delete;
  CudaEvent& operator=(const CudaEvent&) = delete;
  ~CudaEvent() override;

  bool done() override;
  void synchronize() override;
  double milliseconds_since(Event& start) override;

  cudaEvent_t handle() const { return handle_; }

 private:
  int device_;
  bool timing_;
  std::atomic<bool> seen_done_ = false;
  cudaEvent_t handle_;
};

}  // namespace oneflow::cuda
