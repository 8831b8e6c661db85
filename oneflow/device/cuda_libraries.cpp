#include "oneflow/device/cuda_libraries.h"

#include <dlfcn.h>

#include <cstddef>

#include "oneflow/common/error.h"

namespace oneflow {
namespace {

constexpr const char* kCudnn = "libcudnn.so.9";

// Null unless the library is loaded already.
template <class Function>
Function* find_loaded(const std::string& library, const char* name) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? reinterpret_cast<Function*>(dlsym(handle, name)) : nullptr;
}

template <class Function>
std::string path_of(Function* function) {
  Dl_info info{};
  return dladdr(reinterpret_cast<void*>(function), &info) != 0 ? info.dli_fname : "";
}

std::string dotted(size_t version) {
  return concat(version / 10000, '.', version / 100 % 100, '.', version % 100);
}

// libcudnn only forwards calls, and aborts the process if the part that serves one is missing.
// Empty if the first of those parts loads.
std::string cudnn_problem(const std::string& path) {
  const std::string part = "libcudnn_graph.so.9";
  const std::string beside = path.substr(0, path.rfind('/') + 1) + part;
  if (dlopen(part.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr ||
      dlopen(beside.c_str(), RTLD_LAZY) != nullptr || dlopen(part.c_str(), RTLD_LAZY) != nullptr) {
    return "";
  }
  return concat(path, " lacks ", part);
}

}  // namespace

int cuda_driver_version() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  OF_CHECK(driver != nullptr,
           "no NVIDIA driver was found, so install one, of release 525 or later, to use a GPU");
  const auto get_version = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDriverGetVersion"));
  int version = 0;
  OF_CHECK(get_version != nullptr && get_version(&version) == 0,
           "libcuda.so.1 is a stub or is damaged, so install the NVIDIA driver again");
  return version;
}

std::vector<CudaLibrary> loaded_cuda_libraries(int major) {
  std::vector<CudaLibrary> found;
  int first = 0;
  int second = 0;
  if (auto* get = find_loaded<int(int*)>(concat("libcudart.so.", major), "cudaRuntimeGetVersion");
      get != nullptr && get(&first) == 0) {
    found.push_back({"CUDA runtime", concat(first / 1000, '.', first % 1000 / 10), path_of(get)});
  }
  if (auto* get = find_loaded<int(int*, int*)>(concat("libnvrtc.so.", major), "nvrtcVersion");
      get != nullptr && get(&first, &second) == 0) {
    found.push_back({"NVRTC", concat(first, '.', second), path_of(get)});
  }
  if (auto* get = find_loaded<size_t()>(concat("libcublasLt.so.", major), "cublasLtGetVersion"))
    found.push_back({"cuBLASLt", dotted(get()), path_of(get)});
  if (auto* get = find_loaded<size_t()>(kCudnn, "cudnnGetVersion")) {
    const std::string path = path_of(get);
    found.push_back({"cuDNN", cudnn_problem(path).empty() ? dotted(get()) : "incomplete", path});
  }
  if (auto* get = find_loaded<int(int*)>("libnccl.so.2", "ncclGetVersion");
      get != nullptr && get(&first) == 0) {
    found.push_back({"NCCL", dotted(first), path_of(get)});
  }
  return found;
}

void check_loaded_cudnn(int major) {
  auto* built_for = find_loaded<size_t()>(kCudnn, "cudnnGetCudartVersion");
  if (built_for == nullptr) return;
  const std::string path = path_of(built_for);
  const std::string problem = cudnn_problem(path);
  OF_CHECK(problem.empty(), problem, advice_to_install(major));
  const auto theirs = static_cast<int>(built_for() / 1000);
  OF_CHECK(theirs == major, path, " is for CUDA ", theirs, " and not ", major,
           advice_to_install(major));
}

std::string advice_to_install(int major) {
  return concat(", so install oneflow with its `cuda", major, "` extra, or a CUDA ", major,
                " toolkit with cuDNN 9 and NCCL");
}

}  // namespace oneflow
