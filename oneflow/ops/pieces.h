#pragma once

// An op that is composed of others has temporaries as large as its input. Taking a large input a
// piece at a time keeps them small.

#include <algorithm>
#include <cstdint>

#include "oneflow/ops/types.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {

// Nearly equal ranges along one axis. A small tensor is one piece.
class Pieces {
 public:
  explicit Pieces(const Tensor& whole) : rank_(whole.rank()) {
    constexpr int64_t kMost = 32;
    // On a GPU, the kernels for a smaller piece would take less time than launching them does.
    const int64_t smallest = int64_t{1} << (whole.device().is_cpu() ? 18 : 24);
    const int64_t wanted = std::min(whole.numel() / smallest, kMost);
    if (wanted < 2) return;
    // Of the axes that are long enough, the outermost in memory.
    const auto merit = [&](int axis) {
      return std::pair(std::min(whole.shape()[axis], wanted), whole.strides()[axis]);
    };
    for (int other = 1; other < rank_; ++other) {
      if (merit(other) > merit(axis_)) axis_ = other;
    }
    length_ = whole.shape()[axis_];
    count_ = std::min(wanted, length_);
  }

  int axis() const { return axis_; }
  int64_t count() const { return count_; }
  int64_t start(int64_t piece) const {
    return length_ / count_ * piece + std::min(piece, length_ % count_);
  }
  // `tensor` is the whole, or has its rank and is broadcast to it.
  Tensor of(const Tensor& tensor, int64_t piece) const {
    if (count_ == 1 || tensor.shape()[axis_] == 1) return tensor;
    return slice(tensor, axis_, start(piece), start(piece + 1));
  }

 private:
  int rank_;
  int axis_ = 0;
  int64_t length_ = 0;
  int64_t count_ = 1;
};

}  // namespace oneflow::ops
