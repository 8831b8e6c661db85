#include "oneflow/device/cuda/event.h"

#include <array>
#include <mutex>
#include <vector>

#include "oneflow/common/error.h"
#include "oneflow/device/cuda/context.h"

namespace oneflow::cuda {
namespace {

class EventPool {
 public:
  // The pool's device is current.
  cudaEvent_t take(bool timing) {
    cudaEvent_t handle = nullptr;
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      check(cudaEventCreateWithFlags(&handle, timing ? cudaEventDefault : cudaEventDisableTiming),
            "create an event");
    } else {
      handle = idle_.back();
      idle_.pop_back();
    }
    return handle;
  }

  void give_back(cudaEvent_t handle) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(handle);
  }

 private:
  std::mutex mutex_;
  std::vector<cudaEvent_t> idle_;
};

EventPool& pool_for(int device, bool timing) {
  // Never destroyed, because events may outlive static objects.
  static auto& pools = *new std::array<std::array<EventPool, 2>, kMaxDevices>;
  return pools[device][timing ? 1 : 0];
}

}  // namespace

CudaEvent::CudaEvent(int device, cudaStream_t stream, bool timing)
    : device_(device), timing_(timing) {
  const DeviceScope scope(device);
  handle_ = pool_for(device, timing).take(timing);
  const cudaError_t status = cudaEventRecord(handle_, stream);
  if (status != cudaSuccess) pool_for(device, timing).give_back(handle_);
  check(status, "record an event");
}

CudaEvent::~CudaEvent() { pool_for(device_, timing_).give_back(handle_); }

bool CudaEvent::done() {
  if (seen_done_) return true;
  const DeviceScope scope(device_);
  const cudaError_t status = cudaEventQuery(handle_);
  if (status == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  check(status, "finish the device's work");
  seen_done_ = true;
  return true;
}

void CudaEvent::synchronize() {
  if (seen_done_) return;
  const DeviceScope scope(device_);
  check(cudaEventSynchronize(handle_), "finish the device's work");
  seen_done_ = true;
}

double CudaEvent::milliseconds_since(Event& start) {
  const auto* first = dynamic_cast<CudaEvent*>(&start);
  OF_ASSERT(first != nullptr);
  const DeviceScope scope(device_);
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, first->handle_, handle_), "time two events");
  return milliseconds;
}

}  // namespace oneflow::cuda
