#pragma once

#include "oneflow/ops/types.h"

namespace oneflow::ops {

Tensor dropout(const Tensor& input, double p, bool training, bool in_place);

// While it lasts, an op that draws each element by itself draws a part of a larger tensor: from the
// logical position `first` on, runs of `run` elements that start `stride` apart.
class DrawWindow {
 public:
  DrawWindow(int64_t first, int64_t run, int64_t stride);
  DrawWindow(const DrawWindow&) = delete;
  DrawWindow& operator=(const DrawWindow&) = delete;
  ~DrawWindow();
};

// Non-negative int64 from the device's default generator, to seed a library's generator with.
Tensor random_seeds(const Dims& shape, Device device);

}  // namespace oneflow::ops
