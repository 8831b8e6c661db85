// What is done to all of a model's gradients between backward and the optimizer's step: measuring,
// scaling and clamping them. Each is one instruction for each device and dtype.

#include <unordered_set>

#include "oneflow/kernels/optimizer.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/join.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/registry.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {
namespace {

// Sorts the tensors that have elements into lists of one device and dtype. One that comes twice
// starts a new list, so that no launch writes it from two places.
std::vector<TensorList> in_batches(const TensorList& tensors) {
  std::vector<TensorList> batches;
  std::unordered_set<const TensorImpl*> seen(tensors.size());
  for (const Tensor& tensor : tensors) {
    check_floating(tensor);
    if (tensor.numel() == 0) continue;
    const auto batch = std::find_if(batches.begin(), batches.end(), [&](const TensorList& others) {
      return others[0].device() == tensor.device() && others[0].dtype() == tensor.dtype();
    });
    const bool is_new = seen.insert(tensor.impl().get()).second;
    (is_new && batch != batches.end() ? *batch : batches.emplace_back()).push_back(tensor);
  }
  return batches;
}

TensorList made_dense(TensorList tensors) {
  for (Tensor& tensor : tensors) {
    if (!tensor.is_dense()) tensor = clone(tensor);
  }
  return tensors;
}

// Calls submit(a batch's first tensor, its operands) to change each batch in place.
template <class Submit>
void update_all(const TensorList& tensors, const Submit& submit) {
  const GradMode no_grad(false);
  const std::vector<TensorList> batches = in_batches(tensors);
  for (const Tensor& tensor : tensors) begin_in_place(tensor, false);
  for (const TensorList& batch : batches) {
    const TensorList dense = made_dense(batch);
    Operands operands;
    operands.reserve(dense.size() + 2);
    for (const Tensor& tensor : dense) operands.push_back(updates(tensor));
    submit(batch[0], std::move(operands));
    for (size_t i = 0; i < batch.size(); ++i) {
      if (!dense[i].is_same(batch[i])) copy_(batch[i], dense[i]);
    }
  }
}

void scale_many(const TensorList& tensors, const Tensor& factor, const OptionalTensor& overflowed) {
  OF_CHECK(factor.numel() == 1, "the factor must have 1 element, but its shape is ",
           factor.shape());
  OF_CHECK(
      !overflowed.defined() || (overflowed.rank() == 0 && overflowed.dtype() == DType::kFloat32),
      "the flag must be a float32 tensor with no dimensions");
  update_all(tensors, [&](const Tensor& first, Operands operands) {
    const Device device = first.device();
    const Tensor own_factor = to_dtype(to_device(factor, device), math_dtype(first.dtype()));
    const Tensor own_flag = overflowed.defined() ? to_device(overflowed, device) : Tensor();
    operands.insert(operands.end(), {reads(own_factor), updates(own_flag)});
    dispatch(device, StreamRole::kCompute, kernels::kScaleMany, {}, std::move(operands));
    if (!own_flag.is_same(overflowed)) copy_(overflowed, own_flag);
  });
}

void clamp_many(const TensorList& tensors, double low, double high) {
  update_all(tensors, [&](const Tensor& first, Operands operands) {
    dispatch(first.device(), kernels::kClampMany, kernels::ClampManyAttrs{low, high},
             std::move(operands));
  });
}

Tensor norm_many(const TensorList& tensors, double order) {
  OF_CHECK(!tensors.empty(), "expected at least one tensor");
  const GradMode no_grad(false);
  TensorList parts;
  for (const TensorList& batch : in_batches(tensors)) {
    const TensorList dense = made_dense(batch);
    const Tensor norms =
        blank({static_cast<int64_t>(batch.size())}, batch[0].dtype(), batch[0].device());
    Operands operands{writes(norms)};
    operands.reserve(dense.size() + 1);
    for (const Tensor& tensor : dense) operands.push_back(reads(tensor));
    dispatch(norms.device(), kernels::kNormMany, kernels::NormManyAttrs{order},
             std::move(operands));
    parts.push_back(to_device(norms, tensors[0].device()));
  }
  if (parts.empty()) return zeros_on(tensors[0], {0});
  return parts.size() == 1 ? parts[0] : cat(parts, 0);
}

const OpTable table{
    def("scale_many(tensors, factor, overflowed=None)", kHidden, scale_many,
        "Multiplies the tensors in place. Sets `overflowed` to 1 if an element was not finite."),
    def("clamp_many(tensors, min, max)", kHidden, clamp_many, "Clamps the tensors in place."),
    def("norm_many(tensors, p)", kHidden, norm_many,
        "The p-norms of the tensors that have elements, in any order, on the first one's device."),
};

}  // namespace
}  // namespace oneflow::ops
