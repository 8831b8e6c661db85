#pragma once

// The one mechanism behind all indexing by tensors.

#include <optional>
#include <string_view>

#include "oneflow/ops/types.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::ops {

// Leaves one position of each axis along which the tensor is expanded. Autograd does not follow it.
Tensor without_copies(const Tensor& tensor);

// The indices as contiguous int64 from 0 to size - 1. One that is out of range is a late error:
// an IndexError, or if there is a complaint a RuntimeError with that text.
Tensor checked_indices(const Tensor& indices, int64_t size, bool allow_negative,
                       std::string_view complaint = {});

// Says, for each position of a result, which element of an indexed tensor it stands for.
class Lookup {
 public:
  // No axis of the result walks the indexed tensor until walk() says so.
  explicit Lookup(const Dims& shape) : shape_(shape), walked_(Dims::filled(shape.size(), -1)) {}

  // A step along `axis` of the result is a step along `source_axis` of the indexed tensor.
  void walk(int axis, int source_axis) { walked_[axis] = source_axis; }
  // The position along `source_axis` is read from `index`, which is broadcast to the result. Its
  // values are checked against `source`, whose device it is moved to. Returns them as checked.
  Tensor index_by(const Tensor& index, const Tensor& source, int source_axis, bool allow_negative);

  // The same, but an index that is large beside the result is read where it lies. Autograd then
  // saves it, and notices if it is changed.
  void follow(const Tensor& index, const Tensor& source, int source_axis, bool allow_negative);

  const Dims& shape() const { return shape_; }

  Tensor read(const Tensor& source) const { return read(source, contiguous_strides(shape_)); }
  // The result has these strides, which are dense.
  Tensor read(const Tensor& source, const Dims& strides) const;
  // `values` is broadcast to the result's shape. Returns `target`. What is added to 16-bit floats
  // may be float32; either way each sum is kept in float32 and rounded once.
  Tensor write(const Tensor& target, const Tensor& values, bool accumulate) const;

 private:
  Tensor users_index() const { return first_limit_ != 0 ? indices_[0] : Tensor(); }
  // With `index` in place of the user's, if there is one.
  Lookup reading(const Tensor& index) const;
  void screen() const;
  void launch(bool gather, const Tensor& indexed, const Tensor& other, bool accumulate) const;
  void add_in_float(const Tensor& target, const Tensor& values) const;
  void add_piece_in_float(const Tensor& target, const Tensor& values) const;

  Dims shape_;
  Dims walked_;
  Dims indexed_axes_;
  TensorList indices_;
  uint32_t first_limit_ = 0;  // see kernels::IndexAttrs
  // The check of the user's index, until it is made. A gather can make it as it reads.
  mutable std::optional<vm::IndexRange> unscreened_;
};

}  // namespace oneflow::ops
