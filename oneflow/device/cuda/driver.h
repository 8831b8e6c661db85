#pragma once

// The CUDA driver's entry points, and return codes turned into exceptions.

#include <cuda.h>
#include <cuda_runtime_api.h>

namespace oneflow::cuda {

// Fetched through the runtime, so that this library also loads where there is no driver.
struct Driver {
  decltype(&cuGetErrorString) error_string;
  decltype(&cuDeviceGet) get_device;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary_context;
  decltype(&cuCtxGetCurrent) get_context;
  decltype(&cuCtxSetCurrent) set_context;
  decltype(&cuModuleLoadData) load_module;
  decltype(&cuModuleGetFunction) get_function;
  decltype(&cuFuncSetAttribute) set_function_attribute;
  decltype(&cuLaunchKernel) launch_kernel;
  decltype(&cuMemAddressReserve) reserve_addresses;
  decltype(&cuMemCreate) create_memory;
  decltype(&cuMemRelease) release_memory;
  decltype(&cuMemMap) map_memory;
  decltype(&cuMemUnmap) unmap_memory;
  decltype(&cuMemSetAccess) set_access;
};

const Driver& driver();

[[noreturn]] void fail_call(cudaError_t status, const char* action);
[[noreturn]] void fail_call(CUresult status, const char* action);

// `action` completes "CUDA could not ...".
inline void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) fail_call(status, action);
}
inline void check(CUresult status, const char* action) {
  if (status != CUDA_SUCCESS) fail_call(status, action);
}

}  // namespace oneflow::cuda
