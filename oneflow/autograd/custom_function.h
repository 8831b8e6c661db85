#pragma once

// Puts a user's autograd.Function into the graph, once its forward has run without recording.

#include <string>

#include "oneflow/ops/recording.h"

namespace oneflow::autograd {

struct CustomCall {
  std::string name;
  // These two have an undefined entry for each value that is not a tensor.
  TensorList inputs;
  TensorList outputs;
  TensorList dirty;  // inputs that were changed in place
  TensorList non_differentiable;
  TensorList saved;
  ops::BackwardFunction backward;
};

// Returns the outputs to hand to the user: an input that came straight back is replaced by a view.
TensorList record_custom(CustomCall call);

}  // namespace oneflow::autograd
