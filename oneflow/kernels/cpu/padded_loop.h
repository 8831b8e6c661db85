#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "oneflow/kernels/cpu/pointwise_loops.h"
#include "oneflow/kernels/cpu/tile.h"

namespace oneflow::kernels::cpu {

// Runs a loop in the compute type T on any number of elements. The result's are of `dtype`.
template <class T>
void run_padded(PointwiseLoop loop, void* result, DType dtype,
                std::span<const void* const> arguments, int64_t count) {
  const int64_t whole = count / kLoopGroup * kLoopGroup;
  if (whole != 0) loop(result, arguments.data(), whole / kLoopGroup);
  if (whole == count) return;

  // The padding is 1, for which no math function takes a slow path.
  const auto rest = static_cast<size_t>(count - whole);
  alignas(64) T padded[kMaxPointwiseArgs + 1][kLoopGroup];
  const void* padded_arguments[kMaxPointwiseArgs];
  for (size_t i = 0; i < arguments.size(); ++i) {
    std::fill_n(padded[i], kLoopGroup, T{1});
    std::memcpy(padded[i], static_cast<const T*>(arguments[i]) + whole, rest * sizeof(T));
    padded_arguments[i] = padded[i];
  }
  loop(padded[kMaxPointwiseArgs], padded_arguments, 1);
  std::memcpy(element_at(result, dtype, whole), padded[kMaxPointwiseArgs], rest * item_size(dtype));
}

}  // namespace oneflow::kernels::cpu
