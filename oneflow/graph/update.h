#pragma once

#include <variant>

#include "oneflow/tensor/tensor.h"

namespace oneflow::graph {

// An optimizer's step for one group, with this run's options and state. The state is global where
// the parameters are, and spread as they are. See ops/optimizer.h.
struct Update {
  struct Sgd {
    TensorList buffers;
    double learning_rate;
    double momentum;
    double dampening;
    double weight_decay;
    bool nesterov;
    bool maximize;
    double earlier_steps;
  };
  struct Adam {
    TensorList steps;
    TensorList averages;
    TensorList squares;
    TensorList max_squares;
    double learning_rate;
    double beta1;
    double beta2;
    double epsilon;
    double weight_decay;
    bool decoupled;
    bool maximize;
  };

  // These are shards, which are undefined for the parameters that other ranks hold.
  void apply(const TensorList& parameters, const TensorList& grads, const Tensor& overflowed) const;

  std::variant<Sgd, Adam> step;
  Tensor skipped;  // it is given the overflows to count
};

// Whether the tensors at each place are both local, or have one placement and SBP.
bool spread_alike(const TensorList& a, const TensorList& b);

}  // namespace oneflow::graph
