#pragma once

// NVIDIA's driver and libraries as this process finds them. Nothing here needs their headers.

#include <string>
#include <vector>

namespace oneflow {

struct CudaLibrary {
  std::string name;
  std::string version;
  std::string path;
};

// The newest CUDA version that the driver runs, for example 12080. Throws if there is no driver.
int cuda_driver_version();
// Those of a CUDA major version that the process has loaded.
std::vector<CudaLibrary> loaded_cuda_libraries(int major);

// Throws if the cuDNN that is loaded would fail, or abort, under this CUDA major version.
void check_loaded_cudnn(int major);
// The end of a sentence about a missing or wrong library.
std::string advice_to_install(int major);

}  // namespace oneflow
