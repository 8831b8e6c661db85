#pragma once

// Where the bindings of local tensors hand over to parallel/.

#include "oneflow/api/python/signature.h"
#include "oneflow/parallel/global_tensor.h"

namespace oneflow::python {

// Null if the call involves no global tensor and asks for none.
py::object try_global_call(const Signature& signature, const FastCall& call, BoundArguments& bound);

// A global tensor's device remembers the placement, and tensors made on it are global too.
py::object wrap_device_of(const Tensor& tensor);

}  // namespace oneflow::python
