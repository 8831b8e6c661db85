#pragma once

// The backward pass. It runs on the calling thread, and like the forward pass only submits
// instructions. Nodes run latest first, so gradients become ready in the reverse order of their
// use.

#include "oneflow/tensor/tensor.h"

namespace oneflow::autograd {

struct PassOptions {
  bool retain_graph = false;
  bool create_graph = false;
};

// `seeds` are the gradients of `roots`; an undefined one means 1, for a root with one element.

// Adds to the `grad` of the given tensors, or of every leaf if there are none.
void backward(const TensorList& roots, const TensorList& seeds, const TensorList& inputs,
              PassOptions options);

// Returns the gradients of `inputs`, undefined for those that the roots do not depend on.
TensorList grad(const TensorList& roots, const TensorList& seeds, const TensorList& inputs,
                PassOptions options);

}  // namespace oneflow::autograd
