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

}  // namespace oneflow::python
