#pragma once

#include "oneflow/api/python/errors.h"
#include "oneflow/tensor/node.h"

namespace oneflow::python {

// A Python function as an autograd Hook.
struct PythonHook {
  enum class Form : uint8_t {
    kGradient,    // f(grad) -> grad or None
    kLeaf,        // f(leaf) -> None
    kBeforeNode,  // f(grad_outputs) -> grad_outputs or None
    kAfterNode,   // f(grad_inputs, grad_outputs) -> grad_inputs or None
  };
  void operator()(TensorList& values, const TensorList& context) const;

  Callback function;
  Form form;
};

// An autograd.Function's backward, as a Node's. `function(saved tensors, gradients)` returns one
// gradient or None for each input.
struct PythonBackward {
  void operator()(Backward& step) const;

  Callback function;
  // The saved tensors themselves, which it hands back if they are still there.
  std::vector<std::weak_ptr<TensorImpl>> originals;
  bool materialize;  // whether missing gradients become zeros
  // For each output that is global, a tensor without values that is spread as it was.
  TensorList global_outputs;
};

}  // namespace oneflow::python
