#pragma once

#include "oneflow/image/image.h"

namespace oneflow::image {

enum class Filter : uint8_t { kBilinear, kBicubic };

// Antialiased: when it shrinks, the filter widens to cover every source pixel. Rows are resampled
// first and rounded to bytes, then columns. That is Pillow's order, which shows where a bicubic
// filter overshoots and is clipped. `vectorised` is false only to test the plain loops.
void resize(const Source& source, const Target& target, Filter filter, bool vectorised = true);

}  // namespace oneflow::image
