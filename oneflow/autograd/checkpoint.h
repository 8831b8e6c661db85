#pragma once

#include <functional>

#include "oneflow/tensor/node.h"

namespace oneflow::autograd {

// Runs `forward`, which returns its results, and drops the tensors that its nodes have saved. When
// the first of those nodes is about to run, `again` must repeat the same ops, and what they save
// is put in their place. The graph itself stays, so hooks and higher derivatives work as ever.
void checkpoint(const std::function<TensorList()>& forward, std::function<TensorList()> again);

}  // namespace oneflow::autograd
