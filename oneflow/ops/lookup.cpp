#include "oneflow/ops/lookup.h"

#include "oneflow/kernels/index.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/settings.h"
#include "oneflow/ops/view.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {

Tensor checked_indices(const Tensor& indices, int64_t size, bool allow_negative) {
  const Tensor raw = contiguous(to_dtype(indices, DType::kInt64));
  Tensor checked = blank(raw.shape(), DType::kInt64, raw.device());
  dispatch(raw.device(), kernels::kCheckIndex, vm::IndexRange{size, allow_negative},
           {writes(checked), reads(raw)});
  return checked;
}

Tensor Lookup::index_by(const Tensor& index, const Tensor& source, int source_axis,
                        bool allow_negative) {
  OF_CHECK(index.dtype() == DType::kInt64 || index.dtype() == DType::kInt32,
           "expected int64 or int32 indices, but their dtype is ", index.dtype());
  const int64_t size = source.rank() == 0 ? 1 : source.shape()[source_axis];
  OF_CHECK_AS(kIndex, size > 0 || index.numel() == 0, "cannot index dimension ", source_axis,
              ", which has size 0");
  indexed_axes_.push_back(source_axis);
  return indices_.emplace_back(
      checked_indices(to_device(index, source.device()), size, allow_negative));
}

void Lookup::launch(bool gather, const Tensor& indexed, const Tensor& other,
                    bool accumulate) const {
  const auto stride_of = [&](int64_t axis) {
    return axis < 0 || indexed.rank() == 0 ? 0 : indexed.strides()[static_cast<int>(axis)];
  };
  const auto spread = [&](vm::Operand entry) {
    entry.strides = broadcast_strides(entry.shape, entry.strides, shape_);
    entry.shape = shape_;
    return entry;
  };
  kernels::IndexAttrs attrs{{}, accumulate, settings().deterministic_algorithms};
  for (int64_t axis : indexed_axes_) attrs.index_strides.push_back(stride_of(axis));

  // The operand does not show which elements are written, so it must not pass for a whole
  // overwrite.
  vm::Operand window = gather ? reads(indexed) : updates(indexed);
  window.shape = shape_;
  window.strides = walked_;
  for (int64_t& stride : window.strides) stride = stride_of(stride);

  Operands operands =
      gather ? Operands{writes(other), window} : Operands{window, spread(reads(other))};
  for (const Tensor& index : indices_) operands.push_back(spread(reads(index)));
  dispatch(indexed.device(), gather ? kernels::kGather : kernels::kScatter, attrs,
           std::move(operands));
}

Tensor Lookup::read(const Tensor& source, const Dims& strides) const {
  Tensor result = blank(shape_, strides, source.dtype(), source.device());
  launch(true, source, result, false);
  record_linear("IndexBackward", source, result,
                [lookup = *this, shape = source.shape()](const Tensor& grad) {
                  return lookup.write(zeros_on(grad, shape), grad, true);
                });
  return result;
}

Tensor Lookup::write(const Tensor& target, const Tensor& values, bool accumulate) const {
  check_same_dtype_and_device(target, values);
  broadcast_strides(values.shape(), values.strides(), shape_);
  const bool tracked = needs_grad(target, values);
  const Tensor source = may_overlap(values, target) ? clone(values) : values;
  begin_in_place(target, tracked);
  launch(false, target, source, accumulate);
  if (tracked) {
    record("IndexPutBackward", {target, values}, {target}, {},
           [lookup = *this, accumulate](Backward& step) {
             const Tensor& grad = step.grad();
             if (step.wants(0))
               step.results[0] =
                   accumulate ? grad : lookup.write(clone(grad), zeros_on(grad, {}), false);
             if (step.wants(1)) step.results[1] = lookup.read(grad);
           });
  }
  return target;
}

}  // namespace oneflow::ops
