#pragma once

#include <algorithm>
#include <cstdint>

#include "oneflow/kernels/cpu/simd.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::kernels::cpu {

// A contiguous [outer, length, inner] operand, as lines along its middle axis. Where inner is 1, a
// line is consecutive and loops vectorise along it. Otherwise they vectorise across a strip of
// neighbouring lines.
struct Lines {
  static constexpr int64_t kStripWidth = 256;

  struct Strip {
    int64_t offset;      // of its first element
    int64_t first_line;  // among all outer * inner
    int64_t width;
  };

  explicit Lines(const vm::Operand& operand)
      : outer(operand.shape[0]), length(operand.shape[1]), inner(operand.shape[2]) {}

  int64_t numel() const { return outer * length * inner; }
  int64_t strip_count() const { return outer * ceil_div(inner, kStripWidth); }
  Strip strip(int64_t number) const {
    const int64_t per_plane = ceil_div(inner, kStripWidth);
    const int64_t plane = number / per_plane;
    const int64_t first = number % per_plane * kStripWidth;
    return {plane * length * inner + first, plane * inner + first,
            std::min(kStripWidth, inner - first)};
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

}  // namespace oneflow::kernels::cpu
