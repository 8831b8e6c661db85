#include "oneflow/kernels/optimizer.h"

#include "oneflow/kernels/cuda/catalog.h"

namespace oneflow::cuda {
namespace {

// Launches once for each list-full of tensors.
template <class Params>
void step_all(vm::KernelContext& context, const KernelTemplate<Params, DType>& kernel,
              Params& params) {
  auto& list = params.tensors;
  using List = decltype(params.tensors);
  list.guard = guard_of(context);
  int64_t blocks = 0;
  const auto flush = [&] {
    if (list.count > 0) kernel.launch(context, {blocks}, params, context.operands[0].dtype);
    list.count = 0;
    blocks = 0;
  };
  for (size_t first = 0; first < context.operands.size(); first += List::kArrays) {
    const int64_t size = context.operands[first].numel();
    if (size == 0) continue;
    for (int k = 0; k < List::kArrays; ++k) {
      list.arrays[list.count][k] = data_or_null(context.operands[first + k]);
    }
    if constexpr (std::is_same_v<Params, TransposeManyParams>) {
      const vm::Operand& destination = context.operands[first];
      const bool channels_last = destination.strides[1] == 1;
      params.rows[list.count] = destination.shape[channels_last ? 2 : 1];
      params.columns[list.count] = destination.shape[channels_last ? 1 : 2];
    }
    list.sizes[list.count] = size;
    list.first_blocks[list.count] = static_cast<int>(blocks);
    blocks += ceil_div(size, kPieceElements);
    if (++list.count == List::kCapacity) flush();
  }
  flush();
}

void sgd(vm::KernelContext& context) {
  const auto attrs = context.attrs<kernels::SgdAttrs>();
  SgdParams params{.tensors = {},
                   .learning_rate = attrs.learning_rate,
                   .momentum = attrs.momentum,
                   .gradient_share = 1 - attrs.dampening,
                   .weight_decay = attrs.weight_decay,
                   .nesterov = attrs.nesterov,
                   .maximize = attrs.maximize};
  step_all(context, catalog::kSgd, params);
}

void adam(vm::KernelContext& context) {
  const auto attrs = context.attrs<kernels::AdamAttrs>();
  AdamParams params{.tensors = {},
                    .step_size = attrs.step_size,
                    .first_share = 1 - attrs.beta1,
                    .beta2 = attrs.beta2,
                    .second_share = 1 - attrs.beta2,
                    .correction = attrs.correction,
                    .epsilon = attrs.epsilon,
                    .weight_decay = attrs.weight_decay,
                    .shrink = attrs.shrink,
                    .maximize = attrs.maximize};
  step_all(context, catalog::kAdam, params);
}

void copy_many(vm::KernelContext& context) {
  CopyManyParams params{.tensors = {}, .scale = context.attrs<kernels::CopyManyAttrs>().scale};
  step_all(context, catalog::kCopyMany, params);
}

void transpose_many(vm::KernelContext& context) {
  TransposeManyParams params{};
  step_all(context, catalog::kTransposeMany, params);
}

const vm::KernelRegistration transpose_kernel(DeviceType::kCuda, kernels::kTransposeMany,
                                              transpose_many);
const vm::KernelRegistration copy_kernel(DeviceType::kCuda, kernels::kCopyMany, copy_many);
const vm::KernelRegistration sgd_kernel(DeviceType::kCuda, kernels::kSgd, sgd);
const vm::KernelRegistration adam_kernel(DeviceType::kCuda, kernels::kAdam, adam);

}  // namespace
}  // namespace oneflow::cuda
