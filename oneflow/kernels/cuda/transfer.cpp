#include "oneflow/kernels/transfer.h"

#include "oneflow/kernels/cuda/launcher.h"

namespace oneflow::cuda {
namespace {

// The addresses tell CUDA where each side lives.
void transfer(vm::KernelContext& context) {
  const vm::Operand& to = context.operands[0];
  check(cudaMemcpyAsync(to.data, context.operands[1].data, to.numel() * item_size(to.dtype),
                        cudaMemcpyDefault, stream_of(context).handle()),
        "copy a tensor");
}

const vm::KernelRegistration transfer_kernel(DeviceType::kCuda, kernels::kTransfer, transfer);

}  // namespace
}  // namespace oneflow::cuda
