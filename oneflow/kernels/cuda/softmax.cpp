#include <algorithm>

#include "oneflow/kernels/cuda/catalog.h"
#include "oneflow/kernels/cuda/runs.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::cuda {
namespace {

// The rows that a multiprocessor works on no longer fit its cache from about this length.
constexpr int64_t kLongRow = 2048;

struct Kernels {
  const catalog::SoftmaxKernel& general;
  const catalog::LongSoftmaxKernel& for_long_rows;
};

void launch(vm::KernelContext& context, Kernels choice, const void* forward_output) {
  const vm::Operand& result = context.operands[0];
  const vm::Operand& source = context.operands[1];
  const int64_t length = source.shape[1];
  const int64_t inner = source.shape[2];
  const bool log = context.attrs<kernels::SoftmaxAttrs>().log;
  SoftmaxParams params{result.data, source.data, forward_output, {}, Divisor::of(inner)};
  if (inner == 1 && length >= kLongRow) {
    params.runs = swept_rows(source.shape[0], length, source.dtype);
    choice.for_long_rows.launch(context, grid_for(params.runs), params, result.dtype, source.dtype,
                                log);
    return;
  }
  const int widest = std::min(pack_width(result.dtype), pack_width(source.dtype));
  const bool packed = inner == 1 && length % widest == 0 && is_aligned(result.data) &&
                      is_aligned(source.data) && is_aligned(forward_output);
  const int width = packed ? widest : 1;
  params.runs = whole_runs(source.shape[0] * inner, length / width, inner == 1);
  choice.general.launch(context, grid_for(params.runs), params, result.dtype, source.dtype, width,
                        log);
}

void softmax(vm::KernelContext& context) {
  launch(context, {catalog::kSoftmax, catalog::kLongSoftmax}, nullptr);
}

void softmax_grad(vm::KernelContext& context) {
  launch(context, {catalog::kSoftmaxGrad, catalog::kLongSoftmaxGrad}, context.operands[2].data);
}

const vm::KernelRegistration softmax_kernel(DeviceType::kCuda, kernels::kSoftmax, softmax);
const vm::KernelRegistration grad_kernel(DeviceType::kCuda, kernels::kSoftmaxGrad, softmax_grad);

}  // namespace
}  // namespace oneflow::cuda
