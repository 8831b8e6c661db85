#pragma once

// What autograd needs of global tensors. parallel/ implements it.

#include <vector>

#include "oneflow/tensor/node.h"

namespace oneflow::autograd {

class GlobalGradients {
 public:
  virtual ~GlobalGradients() = default;

  // Sums a broadcast gradient to `shape`, and casts it.
  virtual Tensor conform(const Tensor& grad, const Dims& shape, DType dtype) const = 0;
  virtual Tensor add(const Tensor& a, const Tensor& b) const = 0;
  // Adds to the tensor's `grad`.
  virtual void accumulate(const Tensor& tensor, const Tensor& grad, bool in_place) const = 0;
  virtual Tensor ones_like(const Tensor& tensor) const = 0;
  // The same elements without history.
  virtual Tensor detach(const Tensor& tensor) const = 0;
  // Brings a view's history up to date.
  virtual void refresh(const Tensor& tensor) const = 0;
  // Call once a change in place by an autograd.Function has been recorded.
  virtual void note_change(const Tensor& tensor) const = 0;
  // Where this rank's shard is.
  virtual Device device(const Tensor& tensor) const = 0;
  // The ends of the local graph inside a global op's node. Null for other nodes.
  virtual const std::vector<Edge>* local_graph(const Node& node) const = 0;
};

// Set before any tensor is made.
extern const GlobalGradients* global_gradients;

}  // namespace oneflow::autograd
