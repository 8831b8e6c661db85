#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels::cpu {

// The loops that visit every position of a shape, in up to kOperands strided operands at once.
template <int kOperands>
class LoopNest {
 public:
  using Offsets = std::array<int64_t, kOperands>;  // in elements
  struct Axis {
    int64_t size;
    Offsets strides;
  };

  LoopNest() {}  // NOLINT(modernize-use-equals-default): `= default` would allow zeroing axes_
  // The operands have one shape, whose last axis becomes the innermost loop.
  explicit LoopNest(std::span<const vm::Operand> operands) {
    for (int dim = operands[0].rank() - 1; dim >= 0; --dim) {
      Axis axis{operands[0].shape[dim], {}};
      for (size_t i = 0; i < operands.size(); ++i) axis.strides[i] = operands[i].strides[dim];
      add_outer(axis);
    }
  }

  int rank() const { return rank_; }
  // Axis 0 is the innermost.
  Axis& operator[](int i) { return axes_[i]; }
  const Axis& operator[](int i) const { return axes_[i]; }

  void add_outer(const Axis& axis) {
    if (axis.size != 1) axes_[rank_++] = axis;
  }

  // Reorders the loops to walk one operand in the order of its memory; axes on which it does not
  // move go outermost.
  void follow(int operand) {
    const auto key = [&](int i) { return static_cast<uint64_t>(axes_[i].strides[operand] - 1); };
    for (int i = 1; i < rank_; ++i) {
      for (int j = i; j > 0 && key(j) < key(j - 1); --j) std::swap(axes_[j], axes_[j - 1]);
    }
  }

  // Joins neighbouring loops that every operand walks as if they were one.
  void coalesce() {
    int kept = std::min(rank_, 1);
    for (int i = 1; i < rank_; ++i) {
      Axis& inner = axes_[kept - 1];
      bool joins = true;
      for (int k = 0; k < kOperands; ++k) {
        joins = joins && axes_[i].strides[k] == inner.strides[k] * inner.size;
      }
      if (joins) {
        inner.size *= axes_[i].size;
      } else {
        axes_[kept++] = axes_[i];
      }
    }
    rank_ = kept;
  }

  // Removes a loop, for the caller to run. If there is no such loop, the result has size 1.
  Axis take(int i) {
    if (i >= rank_) return {1, {}};
    const Axis axis = axes_[i];
    for (--rank_; i < rank_; ++i) axes_[i] = axes_[i + 1];
    return axis;
  }

  int64_t count() const {
    int64_t result = 1;
    for (int i = 0; i < rank_; ++i) result *= axes_[i].size;
    return result;
  }

  // Where the operands are after `step` steps.
  Offsets offsets(int64_t step) const {
    Offsets result{};
    for (int i = 0; step != 0; ++i) {
      const int64_t index = step % axes_[i].size;
      step /= axes_[i].size;
      for (int k = 0; k < kOperands; ++k) result[k] += index * axes_[i].strides[k];
    }
    return result;
  }

 private:
  Axis axes_[kMaxDims];
  int rank_ = 0;
};

}  // namespace oneflow::kernels::cpu
