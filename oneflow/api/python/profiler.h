#pragma once

#include <pybind11/pybind11.h>

namespace oneflow::python {

// A part of bind_runtime.
void bind_profiler(pybind11::module_& module);

}  // namespace oneflow::python
