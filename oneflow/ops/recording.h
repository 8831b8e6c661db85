#pragma once

// How ops add themselves to the autograd graph:
//
//   if (needs_grad(a, b)) {
//     record("DotBackward", {a, b}, {result}, {a, b}, [](Backward& step) {
//       if (step.wants(0)) step.results[0] = step.grad() * step.saved(1);
//       ...
//
// Gradients are written with ops, so they are differentiable and work on every device.
//
// Note: Views and in-place ops. An in-place op on a view changes its base too. It is recorded as
// the out-of-place op on the view, followed by a node that writes the result into the base, which
// becomes the base's grad_fn. Every view of that base is then out of date, and on its next use gets
// a new grad_fn that reads it from the base by its strides.

#include <functional>
#include <initializer_list>
#include <span>

#include "oneflow/ops/types.h"
#include "oneflow/tensor/node.h"

namespace oneflow::ops {

using BackwardFunction = std::function<void(Backward&)>;

// Tensors written in braces or held in a list. Any may be undefined.
struct TensorSpan : std::span<const Tensor> {
  TensorSpan() = default;
  TensorSpan(std::initializer_list<Tensor> tensors) : span(tensors.begin(), tensors.size()) {}
  TensorSpan(const TensorList& tensors) : span(tensors) {}
  TensorSpan(const Tensor* first, size_t count) : span(first, count) {}
};

template <class... Tensors>
bool needs_grad(const Tensors&... tensors) {
  return ((tensors.defined() && tensors.requires_grad()) || ...) && grad_enabled();
}
bool any_needs_grad(TensorSpan tensors);

// Gives the outputs a new node. Those that are not floats, or are undefined, stay without history.
// An output that is also an input has been changed in place.
std::shared_ptr<Node> record(const char* name, TensorSpan inputs, TensorSpan outputs,
                             TensorSpan saved, BackwardFunction backward);

// For an op with one input, whose gradient is `rule(gradient)`.
template <class Rule>
void record_linear(const char* name, const Tensor& input, const Tensor& output, const Rule& rule) {
  if (!needs_grad(input)) return;
  record(name, {input}, {output}, {},
         [rule](Backward& step) { step.results[0] = rule(step.grad()); });
}

// Call before `target` is changed in place. Throws if that is not allowed, and counts the change.
// `tracked` says whether the op will be recorded.
void begin_in_place(const Tensor& target, bool tracked);

// Other elements of `source`'s storage, linked to its base. The caller records the op.
Tensor make_view(const Tensor& source, const Dims& shape, const Dims& strides, int64_t offset);

// Null for a leaf.
const std::shared_ptr<Node>& grad_fn(const Tensor& tensor);
Edge gradient_edge(const Tensor& tensor);
LeafState& leaf_state(const Tensor& tensor);

void set_requires_grad(const Tensor& tensor, bool required);
void retain_grad(const Tensor& tensor);

}  // namespace oneflow::ops
