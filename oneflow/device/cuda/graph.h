#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <vector>

#include "oneflow/device/cuda/driver.h"
#include "oneflow/device/stream.h"

namespace oneflow::cuda {

// Turns launches into graphs for one stream. It captures on a stream of its own, because other
// threads record events on the real one, and work on the legacy default stream would break it.
class GraphCapture {
 public:
  explicit GraphCapture(cudaStream_t target) : target_(target) {}

  bool begin();
  // See Stream::capture_after.
  void continue_after(std::span<const size_t> steps);
  // Null if CUDA refuses what was launched.
  std::unique_ptr<Graph> end();
  // Null unless it is capturing.
  cudaStream_t stream() const { return permit_.owns_lock() ? stream_ : nullptr; }

 private:
  cudaStream_t target_;
  cudaStream_t stream_ = nullptr;
  std::shared_lock<std::shared_mutex> permit_;
  uint64_t epoch_ = 0;
  // The last nodes of each step. The step that is being captured has none yet.
  std::vector<std::vector<cudaGraphNode_t>> ends_;
};

// CUDA forbids synchronising a device while any of its streams is capturing.
std::unique_lock<std::shared_mutex> exclude_captures();

// Makes every graph stale. Call it before destroying a library's plan, which may own kernels.
void invalidate_graphs();

}  // namespace oneflow::cuda
