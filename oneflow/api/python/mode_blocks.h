#pragma once

#include <pybind11/pybind11.h>

namespace oneflow::python {

void bind_mode_blocks(pybind11::module_& module);

}  // namespace oneflow::python
