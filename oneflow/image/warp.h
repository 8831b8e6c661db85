#pragma once

// Moving whole pixels. Images have one channel or three.

#include <array>

#include "oneflow/image/image.h"

namespace oneflow::image {

void mirror(const Source& source, const Target& target);

// The target's point (x, y) shows the source's pixel at (m0 x + m1 y + m2, m3 x + m4 y + m5), or
// `fill` if there is none. Pixels' centres are at halves.
void warp_nearest(const Source& source, const Target& target, const std::array<double, 6>& m,
                  const std::array<uint8_t, 3>& fill);

}  // namespace oneflow::image
