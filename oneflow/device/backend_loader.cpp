#include "oneflow/device/backend_loader.h"

#include <dlfcn.h>
#include <unistd.h>

#include "oneflow/common/error.h"
#include "oneflow/common/logging.h"
#include "oneflow/device/host_program.h"

namespace oneflow {
namespace {

std::string backend_path(int cuda_version) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load_cuda_backend), &self);
  const std::string path = self.dli_fname;
  return concat(path.substr(0, path.rfind('/') + 1), "liboneflow_cuda", cuda_version, ".so");
}

// The newest CUDA major version that the installed driver runs.
int driver_version() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  OF_CHECK(driver != nullptr, "no NVIDIA driver was found");
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDriverGetVersion"));
  int version = 0;
  OF_CHECK(get_version != nullptr && get_version(&version) == 0, "the NVIDIA driver does not work");
  return version / 1000;
}

Backend& open_backend() {
  const std::vector<int> built = built_cuda_versions();
  OF_CHECK(!built.empty(), "this copy of oneflow was built without CUDA");
  const int supported = driver_version();
  for (int version : built) {
    if (version > supported) continue;
    host_program().load_cuda_libraries(version);
    void* library = dlopen(backend_path(version).c_str(), RTLD_NOW);
    OF_CHECK(library != nullptr, dlerror(),
             ". Install CUDA, cuBLAS and cuDNN 9, for example with this package's `cuda` extra");
    const auto entry = reinterpret_cast<Backend* (*)()>(dlsym(library, "oneflow_backend"));
    OF_ASSERT(entry != nullptr);
    OF_LOG(kLogSetup, "loaded the back end for CUDA ", version);
    return *entry();
  }
  fail(ErrorKind::kRuntime, "the NVIDIA driver supports CUDA ", supported,
       ", but oneflow was built for CUDA ", built.back(), ". Update the driver");
}

}  // namespace

std::vector<int> built_cuda_versions() {
  std::vector<int> versions;
  for (int version : {13, 12}) {
    if (access(backend_path(version).c_str(), R_OK) == 0) versions.push_back(version);
  }
  return versions;
}

LoadedBackend load_cuda_backend() {
  try {
    Backend& backend = open_backend();
    const int count = std::min(backend.device_count(), kMaxDevices);
    OF_CHECK(count > 0, "no GPU is visible");
    return {&backend, count, ""};
  } catch (const Error& error) {
    return {nullptr, 0, error.what()};
  }
}

}  // namespace oneflow
