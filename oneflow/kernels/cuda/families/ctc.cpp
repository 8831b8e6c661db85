#include "oneflow/kernels/ctc.h"

#include <algorithm>

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/runs.h"

namespace oneflow::cuda {
namespace {

// From the operands that both kernels have, which start with the losses.
CtcParams params_of(std::span<const vm::Operand> operands) {
  const vm::Operand& log_probs = operands[2];
  const vm::Operand& states = operands[3];
  CtcParams params{};
  params.losses = operands[0].data;
  params.scores = operands[1].data;
  params.log_probs = log_probs.data;
  params.states = states.as<Long>();
  params.lengths = operands[4].as<Long>();
  params.durations = operands[5].as<Long>();
  std::ranges::copy(log_probs.strides, params.strides);
  params.steps = log_probs.shape[0];
  params.kept_steps = operands[1].shape[1];
  params.samples = held_rows(states.shape[0], states.shape[1], 1);
  return params;
}

void scores(vm::KernelContext& context) {
  const CtcParams params = params_of(context.operands);
  catalog::kCtcScores.launch(context, grid_for(params.samples), params, context.operands[2].dtype);
}

void shares(vm::KernelContext& context) {
  CtcParams params = params_of(context.operands.subspan(1));
  const vm::Operand& result = context.operands[0];
  params.shares = result.data;
  params.onward = context.scratch(2 * result.shape[1] * result.shape[2] * item_size(result.dtype));
  catalog::kCtcShares.launch(context, grid_for(params.samples), params, context.operands[3].dtype);
}

const vm::KernelRegistration scores_kernel(DeviceType::kCuda, kernels::kCtcScores, scores);
const vm::KernelRegistration shares_kernel(DeviceType::kCuda, kernels::kCtcShares, shares);

}  // namespace
}  // namespace oneflow::cuda
