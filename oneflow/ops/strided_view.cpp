#include "oneflow/ops/strided_view.h"

#include <algorithm>

#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/registry.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {
namespace {

// A flat stand-in for the stretch of storage that two geometries reach.
class Canvas {
 public:
  Canvas(const Tensor& like, const Geometry& a, const Geometry& b)
      : start_(std::min(a.offset, b.offset)) {
    const int64_t end =
        std::max(a.offset + extent(a.shape, a.strides), b.offset + extent(b.shape, b.strides));
    flat_ = zeros_on(like, {end - start_});
  }

  Tensor window(const Geometry& geometry) const { return window_on(flat_, geometry); }

  // Adds `values` to the geometry's elements, which are still zero. An element that the geometry
  // has several times gets the sum.
  void add(const Geometry& geometry, const Tensor& values) const {
    if (!may_repeat_elements(geometry)) {
      copy_(window(geometry), values);
      return;
    }
    const Tensor positions = window_on(positions_up_to(flat_.numel(), flat_.device()), geometry);
    index_put_(flat_, {positions}, values, true);
  }

  static bool may_repeat_elements(const Geometry& geometry) {
    const Dims& shape = geometry.shape;
    const Dims& strides = geometry.strides;
    for (int axis = 0; axis < shape.size(); ++axis) {
      int64_t reach = 0;  // of the axes that lie inside this one
      for (int other = 0; other < shape.size(); ++other) {
        if (other != axis && strides[other] <= strides[axis])
          reach += (shape[other] - 1) * strides[other];
      }
      if (shape[axis] > 1 && strides[axis] <= reach) return true;
    }
    return false;
  }

 private:
  Tensor window_on(const Tensor& flat, const Geometry& geometry) const {
    return as_strided(flat, geometry.shape, geometry.strides, geometry.offset - start_);
  }

  int64_t start_;
  Tensor flat_;
};

Tensor unfold(const Tensor& input, int64_t dim, int64_t size, int64_t step) {
  const int axis = wrap_dim(dim, input.rank());
  const int64_t length = input.rank() == 0 ? 1 : input.shape()[axis];
  OF_CHECK(size >= 0 && size <= length, "the window size ", size,
           " does not fit a dimension of size ", length);
  OF_CHECK(step > 0, "the step must be positive, but is ", step);
  const auto windows_of = [&](Geometry geometry) {
    const bool has_axis = !geometry.shape.empty();
    geometry.shape.push_back(size);
    geometry.strides.push_back(has_axis ? geometry.strides[axis] : 1);
    if (has_axis) {
      geometry.shape[axis] = (length - size) / step + 1;
      geometry.strides[axis] *= std::min(step, std::max<int64_t>(length, 1));
    }
    return geometry;
  };
  Geometry whole(input);
  const Geometry part = windows_of(whole);
  check_shape(part.shape);
  Tensor result = make_view(input, part.shape, part.strides, part.offset);
  // The gradient goes by position, also where the input's elements share memory.
  whole.strides = contiguous_strides(whole.shape);
  record_linear("UnfoldBackward", input, result,
                [whole, windows = windows_of(whole)](const Tensor& grad) {
                  return as_strided_gradient(grad, whole, windows);
                });
  return result;
}

const OpTable table{
    def("as_strided(input, size, stride, storage_offset=None)", kBoth, as_strided,
        "A view of the tensor's storage with the given shape, strides and offset."),
    def("unfold(input, dimension, size, step)", kMethod, unfold,
        "A view of the windows of `size` elements along a dimension, `step` apart."),
};

}  // namespace

Tensor as_strided(const Tensor& input, const Dims& shape, const Dims& strides,
                  std::optional<int64_t> offset) {
  OF_CHECK(shape.size() == strides.size(), "the shape ", shape, " and the strides ", strides,
           " differ in length");
  check_shape(shape);
  const int64_t first = offset.value_or(input.data().offset);
  OF_CHECK(first >= 0, "the storage offset ", first, " is negative");
  __int128 last = first;
  for (int axis = 0; axis < shape.size(); ++axis) {
    OF_CHECK(strides[axis] >= 0, "the strides ", strides, " include a negative one");
    last += static_cast<__int128>(shape[axis] - 1) * strides[axis];
  }
  const auto available = static_cast<int64_t>(storage_bytes(input) / item_size(input.dtype()));
  OF_CHECK(shape.product() == 0 || last < available, "the shape ", shape, " with strides ", strides,
           " at offset ", first, " is out of bounds for a storage of ", available, " elements");

  Tensor result = make_view(input, shape, strides, first);
  record_linear("AsStridedBackward", input, result,
                [whole = Geometry(input), part = Geometry(result)](const Tensor& grad) {
                  return as_strided_gradient(grad, whole, part);
                });
  return result;
}

Tensor as_strided_gradient(const Tensor& grad, const Geometry& whole, const Geometry& part) {
  if (grad.numel() == 0) return zeros_on(grad, whole.shape);
  const Canvas sums(grad, whole, part);
  sums.add(part, grad);
  if (!Canvas::may_repeat_elements(whole)) return sums.window(whole);
  // Elements of `whole` that are the same memory share its gradient equally.
  const Canvas counts(grad, whole, part);
  counts.add(whole, full_on(grad, whole.shape, 1));
  return sums.window(whole) / counts.window(whole);
}

std::pair<Tensor, Tensor> split_gradient(const Tensor& grad, const Geometry& whole,
                                         const Geometry& part) {
  const Canvas canvas(grad, whole, part);
  canvas.add(whole, grad);
  Tensor of_part = clone(canvas.window(part));
  fill_(canvas.window(part), 0);
  return {canvas.window(whole), std::move(of_part)};
}

}  // namespace oneflow::ops
