#include "oneflow/device/backend.h"

#include <algorithm>

#include "oneflow/common/error.h"
#include "oneflow/device/cuda/driver.h"
#include "oneflow/device/cuda/memory.h"
#include "oneflow/device/cuda/stream.h"

namespace oneflow::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  int device_count() override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorNoDevice) {
      cudaGetLastError();
      return 0;
    }
    if (status != cudaSuccess) {
      cudaGetLastError();
      fail(ErrorKind::kRuntime, "the NVIDIA driver does not start (", cudaGetErrorString(status),
           "), so reboot if it has been updated, or else install it again");
    }
    return std::min(count, kMaxDevices);
  }

  DeviceProperties properties(int index) override {
    cudaDeviceProp found{};
    check(cudaGetDeviceProperties(&found, index), "query the device");
    return {.name = found.name,
            .major = found.major,
            .minor = found.minor,
            .multiprocessors = found.multiProcessorCount,
            .total_memory = found.totalGlobalMem};
  }

  std::unique_ptr<Stream> make_stream(int index, StreamRole role) override {
    return std::make_unique<CudaStream>(index, role);
  }

  std::unique_ptr<MemorySource> make_device_memory(int index) override {
    return std::make_unique<DeviceMemory>(index, properties(index).total_memory);
  }

  std::unique_ptr<MemorySource> make_pinned_memory(int index) override {
    return std::make_unique<PinnedMemory>(index);
  }
};

}  // namespace
}  // namespace oneflow::cuda

extern "C" oneflow::Backend* oneflow_backend() {
  static auto& backend = *new oneflow::cuda::CudaBackend;
  return &backend;
}
