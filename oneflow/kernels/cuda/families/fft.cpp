// cuFFT is large, so the first transform loads it. Its functions are called by name, with arguments
// of exactly the types that they declare.

#include "oneflow/kernels/fft.h"

#include <dlfcn.h>
#include <library_types.h>

#include <algorithm>
#include <memory>
#include <string>

#include "oneflow/common/lru_cache.h"
#include "oneflow/device/cuda/late_library.h"
#include "oneflow/device/cuda/stream.h"
#include "oneflow/device/cuda_libraries.h"
#include "oneflow/kernels/cuda/compilation/launcher.h"
#include "oneflow/kernels/cuda/libraries/data_type.h"

namespace oneflow::cuda {
namespace {

constexpr int kMajor = CUDART_VERSION / 1000;

template <class... Arguments>
auto* function_of_cufft(const char* name) {
  static void* const library = open_late_library(concat("libcufft.so.", kMajor - 1));
  void* function = dlsym(library, name);
  OF_CHECK(function != nullptr, "the loaded cuFFT lacks ", name, advice_to_install(kMajor));
  return reinterpret_cast<int (*)(Arguments...)>(function);
}

template <class... Arguments>
void call(const char* name, Arguments... arguments) {
  constexpr int kAllocationFailed = 2;
  const int status = function_of_cufft<Arguments...>(name)(arguments...);
  OF_CHECK_AS(kOutOfMemory, status != kAllocationFailed, name, " ran out of memory");
  OF_CHECK(status == 0, name, " failed with status ", status);
}

struct Plan {
  Plan() { call("cufftCreate", &handle); }
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() { destroy(handle); }

  int (*destroy)(int) = function_of_cufft<int>("cufftDestroy");
  int handle = 0;
  size_t workspace = 0;
};

struct Plans : LruCache<std::string, std::unique_ptr<Plan>> {
  explicit Plans(CudaStream& /*stream*/) : LruCache(256) {}
};

std::unique_ptr<Plan> make_plan(const vm::Operand& results, const vm::Operand& signals) {
  auto plan = std::make_unique<Plan>();
  long long length = std::max(results.shape[1], signals.shape[1]);
  const long long rows = signals.shape[0];
  // Without a description of the layout, the rows are contiguous and the strides are not read.
  long long* const packed = nullptr;
  const DType dtype = signals.dtype;
  call("cufftSetAutoAllocation", plan->handle, 0);
  call("cufftXtMakePlanMany", plan->handle, 1, &length, packed, 1LL, 1LL,
       data_type(dtype, signals.rank() == 3), packed, 1LL, 1LL,
       data_type(dtype, results.rank() == 3), rows, &plan->workspace, data_type(dtype, true));
  return plan;
}

void transform(vm::KernelContext& context) {
  // Planning takes memory from the driver, which a graph cannot record.
  context.provisional = true;
  const vm::Operand& results = context.operands[0];
  const vm::Operand& signals = context.operands[1];
  CudaStream& stream = stream_of(context);
  std::unique_ptr<Plan>& plan =
      stream.local<Plans>().insert(concat(signals.dtype, signals.shape, results.shape));
  if (plan == nullptr) plan = make_plan(results, signals);
  call("cufftSetStream", plan->handle, stream.handle());
  call("cufftSetWorkArea", plan->handle, context.scratch(std::max<size_t>(plan->workspace, 1)));
  call("cufftXtExec", plan->handle, signals.data, results.data,
       context.attrs<kernels::FftAttrs>().inverse ? 1 : -1);
}

const vm::KernelRegistration registration{DeviceType::kCuda, kernels::kFft, transform};

}  // namespace
}  // namespace oneflow::cuda
