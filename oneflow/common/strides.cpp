#include "oneflow/common/strides.h"

#include "oneflow/common/error.h"

namespace oneflow {
namespace {

// The axes from the innermost in memory to the outermost. Equal strides keep the usual order,
// except that an axis of size 1 goes inside a longer one.
Dims axes_by_stride(const Dims& shape, const Dims& strides) {
  Dims axes;
  for (int axis = shape.size() - 1; axis >= 0; --axis) axes.push_back(axis);
  for (int i = 1; i < axes.size(); ++i) {
    int moving = i;
    for (int j = i - 1; j >= 0; --j) {
      const auto inner = static_cast<int>(axes[j]);
      const auto outer = static_cast<int>(axes[moving]);
      if (strides[inner] == 0 || strides[outer] == 0) continue;
      if (strides[inner] < strides[outer]) break;
      if (strides[inner] > strides[outer] || shape[inner] > shape[outer]) {
        std::swap(axes[j], axes[moving]);
        moving = j;
      }
    }
  }
  return axes;
}

}  // namespace

bool same_order(const Dims& shape, const Dims& a, const Dims& b) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a[axis] != b[axis]) return shape.product() == 0;
  }
  return true;
}

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

Dims channels_last_strides(const Dims& shape) {
  Dims strides = shape;
  strides[1] = 1;
  int64_t step = std::max<int64_t>(shape[1], 1);
  for (int axis = shape.size() - 1; axis >= 2; --axis) {
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  strides[0] = step;
  return strides;
}

Dims dense_strides_like(const Dims& shape, const Dims& like) {
  Dims strides = shape;
  int64_t step = 1;
  for (int64_t entry : axes_by_stride(shape, like)) {
    const auto axis = static_cast<int>(entry);
    strides[axis] = step;
    step *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

bool is_contiguous(const Dims& shape, const Dims& strides) {
  int64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != step) return shape.product() == 0;
    step *= shape[axis];
  }
  return true;
}

bool is_channels_last(const Dims& shape, const Dims& strides) {
  return shape.size() >= 2 && same_order(shape, strides, channels_last_strides(shape));
}

bool is_dense(const Dims& shape, const Dims& strides) {
  return is_contiguous(shape, strides) ||
         same_order(shape, strides, dense_strides_like(shape, strides));
}

int64_t extent(const Dims& shape, const Dims& strides) {
  int64_t last = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) return 0;
    last += (shape[axis] - 1) * strides[axis];
  }
  return last + 1;
}

Dims broadcast_shapes(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  const Dims& shorter = a.size() >= b.size() ? b : a;
  const int lead = result.size() - shorter.size();
  for (int i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[lead + i];
    if (size == shorter[i] || shorter[i] == 1) continue;
    OF_CHECK(size == 1, "the shapes ", a, " and ", b,
             " do not broadcast: they differ at dimension ", lead + i);
    size = shorter[i];
  }
  return result;
}

Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target) {
  const int lead = target.size() - shape.size();
  OF_CHECK(lead >= 0, "the shape ", shape, " cannot be broadcast to ", target);
  Dims result = Dims::filled(target.size(), 0);
  for (int i = 0; i < shape.size(); ++i) {
    if (shape[i] == target[lead + i]) {
      result[lead + i] = strides[i];
    } else {
      OF_CHECK(shape[i] == 1, "the shape ", shape, " cannot be broadcast to ", target);
    }
  }
  return result;
}

int wrap_dim(int64_t dim, int rank) {
  const int count = std::max(rank, 1);
  OF_CHECK_AS(kIndex, dim >= -count && dim < count, "dimension ", dim, " is out of range [", -count,
              ", ", count - 1, "]");
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

}  // namespace oneflow
