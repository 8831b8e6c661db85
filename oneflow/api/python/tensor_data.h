#pragma once

// Tensors from Python's data.

#include <optional>

#include "oneflow/api/python/objects.h"

namespace oneflow::python {

// A new CPU tensor from a number, an array, or nested sequences of them and of tensors.
Tensor copy_of_data(py::handle data, std::optional<DType> dtype);

// Tensor(*sizes) or Tensor(data).
Tensor construct_tensor(const py::tuple& arguments, std::optional<DType> dtype);

// From an object with the buffer protocol, such as a NumPy array.
Tensor copy_of_buffer(py::handle array);

}  // namespace oneflow::python
