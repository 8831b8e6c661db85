#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <limits>

#include "oneflow/common/dims.h"
#include "oneflow/kernels/cuda/device/launch.cuh"

namespace oneflow::cuda {

// The axes of a shape that several operands share, made into as few as their strides allow.
// Axis 0 is the one along which operand 0 moves least.
template <int kOperands>
class Axes {
 public:
  using Strides = std::array<int64_t, kOperands>;
  struct Axis {
    int64_t size;
    Strides strides;
  };

  // Among axes on which operand 0 has equal strides, the one added last goes inside.
  void add(int64_t size, const Strides& strides) {
    if (size == 1) return;
    int at = rank_++;
    for (; at > 0 && axes_[at - 1].strides[0] >= strides[0]; --at) axes_[at] = axes_[at - 1];
    axes_[at] = {size, strides};
  }

  // Merges neighbours that every operand walks as one axis. At least one axis remains.
  void coalesce() {
    if (rank_ == 0) {
      axes_[rank_++].size = 1;
      axes_[0].strides.fill(1);
    }
    int last = 0;
    for (int i = 1; i < rank_; ++i) {
      if (continues(axes_[last], axes_[i])) {
        axes_[last].size *= axes_[i].size;
      } else {
        axes_[++last] = axes_[i];
      }
    }
    rank_ = last + 1;
  }

  int rank() const { return rank_; }
  Axis& operator[](int i) { return axes_[i]; }
  const Axis& operator[](int i) const { return axes_[i]; }
  int64_t count() const {
    int64_t product = 1;
    for (int i = 0; i < rank_; ++i) product *= axes_[i].size;
    return product;
  }

  // Whether each step along the axes from `first` on moves the operand by a multiple of `width`.
  bool steps_by(int width, int operand, int first = 0) const {
    return std::all_of(axes_ + first, axes_ + rank_, [&](const Axis& axis) {
      return axis.size == 1 || axis.strides[operand] % width == 0;
    });
  }
  // Whether the operand consists of whole packs along axis 0, all aligned if the first is.
  bool packs(int width, int operand) const {
    return axes_[0].strides[operand] == 1 && axes_[0].size % width == 0 &&
           steps_by(width, operand, 1);
  }
  // Makes a step along axis 0 cover `width` elements.
  void pack(int width) {
    axes_[0].size /= width;
    for (int64_t& stride : axes_[0].strides) stride *= width;
  }

  void describe(Layout<kOperands>& layout) const {
    static_assert(Layout<kOperands>::kMaxRank == kMaxDims);
    layout.rank = rank_;
    Strides reach{};
    for (int i = 0; i < rank_; ++i) {
      for (int k = 0; k < kOperands; ++k) reach[k] += axes_[i].size * std::abs(axes_[i].strides[k]);
      layout.sizes[i] = Divisor::of(axes_[i].size);
      std::copy(axes_[i].strides.begin(), axes_[i].strides.end(), layout.strides[i]);
    }
    layout.is_small = std::max(count(), std::ranges::max(reach)) <= std::numeric_limits<int>::max();
  }

 private:
  static bool continues(const Axis& inner, const Axis& outer) {
    for (int k = 0; k < kOperands; ++k) {
      if (inner.strides[k] * inner.size != outer.strides[k]) return false;
    }
    return true;
  }

  Axis axes_[kMaxDims];
  int rank_ = 0;
};

}  // namespace oneflow::cuda
