#pragma once

// Note: Views of global tensors.
//
// A view whose input needed no boxing has a shard that is a view too. One that did need it, such as
// row 1 of a tensor that is split by rows, has a copy. It behaves as a view all the same: a write
// to it is written on into its base, and a write to the base makes it read its elements again
// before its next use. Histories are kept in step in the same two ways. The logical strides say
// which elements of the base a view has. All of this is decided by counters that every rank has
// alike.

#include "oneflow/parallel/global_tensor.h"

namespace oneflow::parallel {

void link_view(const Tensor& view, const Tensor& source, bool aliases);
Tensor as_strided(const Tensor& input, const Dims& shape, const Dims& strides, int64_t offset);

void refresh_view(const Tensor& view);
// Call before a global tensor is read.
inline void refresh(const Tensor& tensor) {
  if (tensor->global->view) refresh_view(tensor);
}

// Call around a change in place. `tracked` says whether it is recorded for autograd.
void begin_write(const Tensor& target, bool tracked);
void end_write(const Tensor& target, bool tracked);
// Overwrites `target`, from a tensor of its shape and placement.
void assign(const Tensor& target, const Tensor& source);

}  // namespace oneflow::parallel
