#include "oneflow/graph/update.h"

#include <algorithm>

#include "oneflow/ops/optimizer.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/parallel/global_tensor.h"

namespace oneflow::graph {

void Update::apply(const TensorList& parameters, const TensorList& grads,
                   const Tensor& overflowed) const {
  const auto own = [&](const TensorList& tensors) {
    TensorList shards;
    shards.reserve(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (parameters.at(i).defined()) shards.push_back(parallel::shard_or_self(tensors[i]));
    }
    return shards;
  };
  if (const Sgd* sgd = std::get_if<Sgd>(&step)) {
    ops::sgd_step(own(parameters), own(grads), own(sgd->buffers), sgd->learning_rate, sgd->momentum,
                  sgd->dampening, sgd->weight_decay, sgd->nesterov, sgd->maximize,
                  sgd->earlier_steps, overflowed, skipped);
  } else {
    const Adam& adam = std::get<Adam>(step);
    ops::adam_step(own(parameters), own(grads), own(adam.averages), own(adam.squares),
                   own(adam.max_squares), own(adam.steps), adam.learning_rate, adam.beta1,
                   adam.beta2, adam.epsilon, adam.weight_decay, adam.decoupled, adam.maximize,
                   overflowed, skipped);
    // Every rank counts, so that any can save the state.
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!parameters[i].defined()) ops::add_(adam.steps.at(i), 1);
    }
  }
  if (skipped.defined()) ops::add_(skipped, overflowed);
}

bool spread_alike(const TensorList& a, const TensorList& b) {
  return std::ranges::equal(a, b, [](const Tensor& one, const Tensor& other) {
    if (!parallel::is_global(one)) return !parallel::is_global(other);
    return parallel::is_global(other) && parallel::spread_of(one) == parallel::spread_of(other);
  });
}

}  // namespace oneflow::graph
