#include <algorithm>

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/loops.h"
#include "oneflow/kernels/cuda/families/runs.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::cuda {
namespace {

// A block's registers hold any shorter row.
constexpr int64_t kLongRow = 2048;
static_assert(kLongRow <= kThreads * held_softmax_packs(1) &&
              kLongRow <= 2 * kThreads * held_softmax_packs(2));

void launch(vm::KernelContext& context, const catalog::SoftmaxKernels& choice,
            const void* forward_output) {
  const vm::Operand& result = context.operands[0];
  const vm::Operand& source = context.operands[1];
  const int64_t length = source.shape[1];
  const int64_t inner = source.shape[2];
  const bool log = context.attrs<kernels::SoftmaxAttrs>().log;
  const auto run = [&](const auto& kernel, const Runs& runs, auto... width) {
    kernel.launch(context, grid_for(runs),
                  {result.data, source.data, forward_output, runs, Divisor::of(inner)},
                  result.dtype, source.dtype, width..., log);
  };
  if (inner != 1) return run(choice.strided, whole_runs(source.shape[0] * inner, length, false));
  if (length >= kLongRow)
    return run(choice.long_rows, swept_rows(source.shape[0], length, source.dtype));
  const int widest = std::min(pack_width(result.dtype), pack_width(source.dtype));
  const bool packed = length % widest == 0 && is_aligned(result.data) && is_aligned(source.data) &&
                      is_aligned(forward_output);
  const int width = packed ? widest : 1;
  run(choice.short_rows, held_rows(source.shape[0], length / width, held_softmax_packs(width)),
      width);
}

bool runs_as_loop(vm::KernelContext& context, const vm::KernelSpec& kernel) {
  return run_as_loop(context, kernel, vm::Attributes(context.attrs<kernels::SoftmaxAttrs>()));
}

void softmax(vm::KernelContext& context) {
  if (!runs_as_loop(context, kernels::kSoftmax)) launch(context, catalog::kSoftmax, nullptr);
}

void softmax_grad(vm::KernelContext& context) {
  if (!runs_as_loop(context, kernels::kSoftmaxGrad))
    launch(context, catalog::kSoftmaxGrad, context.operands[2].data);
}

const vm::KernelRegistration softmax_kernel(DeviceType::kCuda, kernels::kSoftmax, softmax);
const vm::KernelRegistration grad_kernel(DeviceType::kCuda, kernels::kSoftmaxGrad, softmax_grad);

}  // namespace
}  // namespace oneflow::cuda
