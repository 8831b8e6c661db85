#include "oneflow/api/python/bindings.h"

PYBIND11_MODULE(_C, module) {
  using namespace oneflow::python;
  module.doc() = "The native core of oneflow.";
  for (const auto bind : {bind_errors, bind_host_program, bind_value_types, bind_tensor, bind_ops,
                          bind_tensor_data, bind_numpy, bind_dlpack, bind_autograd, bind_runtime}) {
    bind(module);
  }
}
