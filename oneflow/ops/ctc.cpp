// The kernels of kernels/ctc.h, without a gradient. nn/_likelihood_losses.py builds on them.

#include "oneflow/kernels/ctc.h"

#include "oneflow/ops/copy.h"
#include "oneflow/ops/lookup.h"
#include "oneflow/ops/registry.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {
namespace {

// The losses, and if they are wanted the shares.
TensorList ctc(const Tensor& log_probs, const Tensor& states, const Tensor& lengths,
               const Tensor& durations, bool wants_shares) {
  check_floating(log_probs);
  OF_CHECK(!log_probs.device().is_cpu() && log_probs.rank() == 3 && log_probs.numel() > 0 &&
               states.rank() == 2 && states.size(0) == log_probs.size(1) && states.size(1) > 0,
           "expected log-probabilities on a GPU, and states for each of their samples");
  check_same_device(log_probs, states);
  const int64_t steps = log_probs.size(0);
  const int64_t batch = log_probs.size(1);
  const auto counts = [&](const Tensor& given) {
    check_same_device(log_probs, given);
    OF_CHECK(given.shape() == Dims{batch}, "expected a length for each of ", batch, " samples");
    return contiguous(to_dtype(given, DType::kInt64));
  };
  const TensorList inputs{log_probs, checked_indices(states, log_probs.size(2), false),
                          counts(lengths), counts(durations)};
  const auto make = [&](const Dims& shape) {
    return blank(shape, math_dtype(log_probs.dtype()), log_probs.device());
  };
  const auto run = [&](const vm::KernelSpec& kernel, Operands operands) {
    for (const Tensor& input : inputs) operands.push_back(reads(input));
    dispatch(log_probs.device(), StreamRole::kCompute, kernel, {}, std::move(operands));
  };

  const Tensor losses = make({batch});
  const Tensor scores = make({batch, wants_shares ? steps : 2, states.size(1)});
  run(kernels::kCtcScores, {writes(losses), writes(scores)});
  if (!wants_shares) return {losses};
  const Tensor shares = make({steps, batch, states.size(1)});
  run(kernels::kCtcShares, {writes(shares), reads(losses), reads(scores)});
  return {losses, shares};
}

const OpTable table{
    def("_ctc(log_probs, states, lengths, durations, wants_shares)", kHidden, ctc,
        "On a GPU, each sample's loss, and each state's share of the paths at each step."),
};

}  // namespace
}  // namespace oneflow::ops
