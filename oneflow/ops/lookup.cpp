#include "oneflow/ops/lookup.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "oneflow/kernels/index.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/settings.h"
#include "oneflow/ops/storage_dtypes.h"
#include "oneflow/ops/view.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {

Tensor without_copies(const Tensor& tensor) {
  Dims shape = tensor.shape();
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (tensor.strides()[axis] == 0) shape[axis] = std::min<int64_t>(shape[axis], 1);
  }
  return shape == tensor.shape() ? tensor
                                 : alias(tensor, shape, tensor.strides(), tensor.data().offset);
}

Tensor checked_indices(const Tensor& indices, int64_t size, bool allow_negative,
                       std::string_view complaint) {
  vm::IndexRange range{size, allow_negative};
  complaint.copy(range.complaint, sizeof(range.complaint) - 1);
  const Tensor raw = contiguous(to_dtype(indices, DType::kInt64));
  Tensor checked = blank(raw.shape(), DType::kInt64, raw.device());
  dispatch(raw.device(), kernels::kCheckIndex, range, {writes(checked), reads(raw)});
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
  const Tensor& checked = indices_.emplace_back(
      checked_indices(to_device(without_copies(index), source.device()), size, allow_negative));
  return checked.shape() == index.shape() ? checked : expand(checked, index.shape());
}

void Lookup::follow(const Tensor& index, const Tensor& source, int source_axis,
                    bool allow_negative) {
  constexpr int64_t kLarge = int64_t{1} << 16;
  const Tensor own = index.numel() < kLarge ? index : without_copies(index);
  const int64_t size = source.rank() == 0 ? 1 : source.shape()[source_axis];
  if (own.numel() < std::max(kLarge, shape_.product() / 8) || !indices_.empty() ||
      !own.is_dense() || own.dtype() != DType::kInt64 || own.device() != source.device() ||
      size == 0 || size > std::numeric_limits<uint32_t>::max() || source.rank() == kMaxDims) {
    index_by(index, source, source_axis, allow_negative);
    return;
  }
  const Tensor zero = blank({}, DType::kInt64, own.device());
  first_limit_ = static_cast<uint32_t>(size);
  indices_ = {own, zero};
  indexed_axes_ = {source_axis, -1};
  unscreened_ = {size, allow_negative};
  // Whole rows move in packs, and a smaller index is checked in less time by itself.
  if (own.device().type != DeviceType::kCuda || own.numel() != shape_.product()) screen();
}

void Lookup::screen() const {
  if (!unscreened_) return;
  const vm::IndexRange range = *unscreened_;
  unscreened_.reset();
  dispatch(indices_[0].device(), kernels::kScreenIndex, range,
           {writes(indices_[1]), reads(indices_[0])});
}

Lookup Lookup::reading(const Tensor& index) const {
  Lookup other = *this;
  if (first_limit_ != 0) other.indices_[0] = index;
  return other;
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
  kernels::IndexAttrs attrs{{}, accumulate, deterministic_algorithms(), first_limit_};
  for (int64_t axis : indexed_axes_) attrs.index_strides.push_back(stride_of(axis));

  // The operand does not show which elements are written, so it must not pass for a whole
  // overwrite.
  vm::Operand window = gather ? reads(indexed) : updates(indexed);
  window.shape = shape_;
  window.strides = walked_;
  for (int64_t& stride : window.strides) stride = stride_of(stride);

  Operands operands =
      gather ? Operands{writes(other), window} : Operands{window, spread(reads(other))};
  for (vm::Operand& entry : operands) {
    if (!accumulate || is_wide_unsigned(entry.dtype)) entry.dtype = word_dtype(entry.dtype);
  }
  if (unscreened_ && indices_.size() == 2) {
    const vm::IndexRange range = *unscreened_;
    unscreened_.reset();
    vm::Operand line = operands[1];
    line.shape = {range.size};
    line.strides = {attrs.index_strides[0]};
    return dispatch(
        indexed.device(), kernels::kCheckedGather, range,
        {operands[0], writes(indices_[1]), operands[1], spread(reads(indices_[0])), line});
  }
  screen();
  for (const Tensor& index : indices_) operands.push_back(spread(reads(index)));
  dispatch(indexed.device(), gather ? kernels::kGather : kernels::kScatter, attrs,
           std::move(operands));
}

// The kernel finds the repeats itself, at a cost for each entry (see the note in kernels/index.h).
// Where the target is no larger than that, a float32 copy of it is quicker.
void Lookup::add_piece_in_float(const Tensor& target, const Tensor& values) const {
  // The CPU sorts the entries, where a GPU hashes them.
  const int64_t elements_worth_an_entry = target.device().is_cpu() ? 96 : 16;
  Dims varying;
  for (const Tensor& index : indices_) varying = broadcast_shapes(varying, index.shape());
  if (target.numel() > std::max(shape_.product(), elements_worth_an_entry * varying.product()))
    return launch(false, target, values, true);
  const Tensor sums = to_dtype(target, DType::kFloat32);
  launch(false, sums, values, true);
  launch_pointwise(target, PointwiseOp::copy, target.dtype(), {sums});
}

// Positions of a walked axis never meet, so a large job is cut along one. The float32 sums of a
// piece then take less memory than the target does.
void Lookup::add_in_float(const Tensor& target, const Tensor& values) const {
  constexpr int64_t kPieces = 4;
  constexpr int64_t kLarge = int64_t{1} << 22;
  int axis = -1;
  bool may_repeat = false;
  for (int other = shape_.size() - 1; other >= 0; --other) {
    if (walked_[other] < 0) {
      may_repeat = may_repeat || shape_[other] > 1;
    } else if (shape_[other] >= kPieces) {
      axis = other;
    }
  }
  if (!may_repeat || shape_.product() == 0) return launch(false, target, values, true);
  if (axis < 0 || target.numel() < kLarge || shape_.product() < kLarge / kPieces)
    return add_piece_in_float(target, values);

  const int64_t step = (shape_[axis] + kPieces - 1) / kPieces;
  for (int64_t first = 0; first < shape_[axis]; first += step) {
    Lookup piece = *this;
    const int64_t length = piece.shape_[axis] = std::min(step, shape_[axis] - first);
    const auto part_of = [&](const Tensor& tensor) {
      const int own = axis - (shape_.size() - tensor.rank());
      return own < 0 || tensor.shape()[own] == 1 ? tensor : narrow(tensor, own, first, length);
    };
    for (Tensor& index : piece.indices_) index = part_of(index);
    piece.add_piece_in_float(narrow(target, walked_[axis], first, length), part_of(values));
  }
}

Tensor Lookup::read(const Tensor& source, const Dims& strides) const {
  Tensor result = blank(shape_, strides, source.dtype(), source.device());
  launch(true, source, result, false);
  if (!needs_grad(source)) return result;
  record("IndexBackward", {source}, {result}, {users_index()},
         [lookup = reading({}), shape = source.shape()](Backward& step) {
           step.results[0] =
               lookup.reading(step.saved(0)).write(zeros_on(step.grad(), shape), step.grad(), true);
         });
  return result;
}

Tensor Lookup::write(const Tensor& target, const Tensor& values, bool accumulate) const {
  screen();
  if (first_limit_ != 0 && may_overlap(indices_[0], target))
    return reading(clone(indices_[0])).write(target, values, accumulate);
  const bool in_float = accumulate && is_16bit_float(target.dtype());
  (in_float && values.dtype() == DType::kFloat32 ? check_same_device : check_same_dtype_and_device)(
      target, values);
  broadcast_strides(values.shape(), values.strides(), shape_);
  const bool tracked = needs_grad(target, values);
  const Tensor source = may_overlap(values, target) ? clone(values) : values;
  begin_in_place(target, tracked);
  if (in_float) {
    add_in_float(detach(target), detach(source));
  } else {
    launch(false, target, source, accumulate);
  }
  if (tracked) {
    record("IndexPutBackward", {target, values}, {target}, {users_index()},
           [blind = reading({}), accumulate](Backward& step) {
             const Lookup lookup = blind.reading(step.saved(0));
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
