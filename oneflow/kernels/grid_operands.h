#pragma once

// The attributes of the grid_sample kernels. Both g++ and NVRTC compile this file.

namespace oneflow::grid {

// Its value is the number of pixels that a point reads along each axis.
enum class Mode : int { kNearest = 1, kLinear = 2, kCubic = 4 };
enum class Padding : int { kZeros, kBorder, kReflection };

struct Options {
  Mode mode;
  Padding padding;
  bool align_corners;
};

}  // namespace oneflow::grid
