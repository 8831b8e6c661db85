#pragma once

#include <pybind11/pybind11.h>

namespace oneflow::python {

template <class Items, class Convert>
pybind11::list list_of(const Items& items, Convert convert) {
  pybind11::list list;
  for (const auto& item : items) list.append(convert(item));
  return list;
}

}  // namespace oneflow::python
