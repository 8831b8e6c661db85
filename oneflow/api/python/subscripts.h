#pragma once

#include <Python.h>

namespace oneflow::python {

// The Tensor type's slots for tensor[key] and tensor[key] = value.
PyObject* tensor_get_item(PyObject* self, PyObject* key);
int tensor_set_item(PyObject* self, PyObject* key, PyObject* value);

}  // namespace oneflow::python
