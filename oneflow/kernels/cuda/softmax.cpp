#include "oneflow/kernels/cuda/catalog.h"
#include "oneflow/kernels/cuda/runs.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::cuda {
namespace {

void launch(vm::KernelContext& context, const catalog::SoftmaxKernel& kernel,
            const void* forward_output) {
  const vm::Operand& source = context.operands[1];
  const int64_t length = source.shape[1];
  const int64_t inner = source.shape[2];
  const bool packed = inner == 1 && length % pack_width(source.dtype) == 0 &&
                      is_aligned(context.operands[0].data) && is_aligned(source.data) &&
                      is_aligned(forward_output);
  const int width = packed ? pack_width(source.dtype) : 1;
  const SoftmaxParams params{context.operands[0].data, source.data, forward_output,
                             whole_runs(source.shape[0] * inner, length / width, inner == 1),
                             Divisor::of(inner)};
  kernel.launch(context, grid_for(params.runs), params, source.dtype, width,
                context.attrs<kernels::SoftmaxAttrs>().log);
}

void softmax(vm::KernelContext& context) { launch(context, catalog::kSoftmax, nullptr); }

void softmax_grad(vm::KernelContext& context) {
  launch(context, catalog::kSoftmaxGrad, context.operands[2].data);
}

const vm::KernelRegistration softmax_kernel(DeviceType::kCuda, kernels::kSoftmax, softmax);
const vm::KernelRegistration grad_kernel(DeviceType::kCuda, kernels::kSoftmaxGrad, softmax_grad);

}  // namespace
}  // namespace oneflow::cuda
