#pragma once

#include "oneflow/tensor/tensor.h"

namespace oneflow {

// Not if the outside has its address, or a step is being recorded.
bool can_grow_storage(const Tensor& tensor);

// Gives a tensor's storage, and so all its views, the memory of `larger`. That holds a copy of the
// old bytes and has no other user. It waits for the ops on both.
void grow_storage(const Tensor& tensor, const Tensor& larger);

}  // namespace oneflow
