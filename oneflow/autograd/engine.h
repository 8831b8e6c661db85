#pragma once

// The backward pass. It runs on the calling thread, and like the forward pass only submits
// instructions. Nodes run latest first, so gradients become ready in the reverse order of their
// use.

#include <functional>

#include "oneflow/tensor/node.h"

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

// For a node whose backward runs a graph of its own, with the options of the pass that it is in.
// Returns the gradients that reach `ends`, of which those without a node are not wanted.
TensorList grad_between(const std::vector<Edge>& starts, TensorList seeds,
                        const std::vector<Edge>& ends, bool always_retain);

// These two are for hooks, which run inside a pass.
// Whether it is a backward() that names no inputs.
bool pass_reaches_every_leaf();
// Calls back when this thread's outermost pass ends, with whether that has failed.
void at_end_of_pass(std::function<void(bool failed)> callback);

}  // namespace oneflow::autograd
