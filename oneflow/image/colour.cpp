#include "oneflow/image/colour.h"

#include <algorithm>
#include <cstring>

#include "oneflow/kernels/cpu/simd.h"

namespace oneflow::image {
namespace {

// ITU-R 601's weights, in 16 bits.
OF_INLINE int32_t luma(const uint8_t* rgb) {
  return (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 0x8000) >> 16;
}

OF_INLINE uint8_t blend(int32_t from, int32_t to, float factor) {
  const float value = static_cast<float>(from) + factor * static_cast<float>(to - from);
  // In this order, a NaN becomes 0.
  return static_cast<uint8_t>(static_cast<int32_t>(std::min(std::max(0.0F, value), 255.0F)));
}

// Calls visit(y, x, channel, channels, level). Visitors capture by value: a store of a byte could
// alias whatever is behind a reference.
template <class Visitor>
void for_each_byte(Source source, Visitor visit) {
  for (int64_t y = 0; y < source.height; ++y) {
    const uint8_t* from = source.row(y);
    if (source.channels == 1) {
      for (int64_t x = 0; x < source.width; ++x) visit(y, x, 0, 1, from[x]);
      continue;
    }
    for (int64_t x = 0; x < source.width; ++x) {
      for (int64_t c = 0; c < 3; ++c) visit(y, x, c, 3, from[3 * x + c]);
    }
  }
}

OF_VECTORISED int64_t luma_sum(const uint8_t* rgb, int64_t width) {
  int64_t sum = 0;
  for (int64_t x = 0; x < width; ++x) sum += luma(rgb + 3 * x);
  return sum;
}

OF_VECTORISED void saturate_row(const uint8_t* __restrict from, uint8_t* __restrict to,
                                int64_t width, float factor) {
  for (int64_t x = 0; x < width; ++x) {
    const int32_t grey = luma(from + 3 * x);
    for (int64_t c = 0; c < 3; ++c) to[3 * x + c] = blend(grey, from[3 * x + c], factor);
  }
}

// The blur weighs a pixel 5 and each of its eight neighbours 1.
OF_VECTORISED void sharpen_row(const uint8_t* __restrict from, uint8_t* __restrict to, int64_t size,
                               int64_t step, int64_t stride, float factor) {
  for (int64_t i = step; i < size - step; ++i) {
    uint16_t sum = 4 * from[i] + 6;
    for (int64_t row = -1; row <= 1; ++row) {
      const uint8_t* middle = from + row * stride + i;
      sum += middle[-step] + middle[0] + middle[step];
    }
    to[i] = blend(sum / 13, from[i], factor);
  }
}

}  // namespace

void look_up(const Source& source, const Target& target, const uint8_t* table) {
  for_each_byte(source, [=](int64_t y, int64_t x, int64_t c, int64_t channels, uint8_t level) {
    target.row(y)[x * channels + c] = table[c * kLevels + level];
  });
}

void look_up_planes(const Source& source, float* planes, const float* table) {
  for_each_byte(source, [=](int64_t y, int64_t x, int64_t c, int64_t, uint8_t level) {
    planes[(c * source.height + y) * source.width + x] = table[c * kLevels + level];
  });
}

void count_levels(const Source& source, int64_t* histogram) {
  std::fill_n(histogram, source.channels * kLevels, 0);
  for_each_byte(source, [=](int64_t, int64_t, int64_t c, int64_t, uint8_t level) {
    ++histogram[c * kLevels + level];
  });
}

double mean_luma(const Source& source) {
  int64_t sum = 0;
  if (source.channels == 1) {
    for_each_byte(source, [&](int64_t, int64_t, int64_t, int64_t, uint8_t level) { sum += level; });
  } else {
    for (int64_t y = 0; y < source.height; ++y) sum += luma_sum(source.row(y), source.width);
  }
  return static_cast<double>(sum) / static_cast<double>(source.width * source.height);
}

void saturate(const Source& source, const Target& target, float factor) {
  for (int64_t y = 0; y < source.height; ++y)
    saturate_row(source.row(y), target.row(y), source.width, factor);
}

void sharpen(const Source& source, const Target& target, float factor) {
  for (int64_t y = 0; y < source.height; ++y) {
    std::memcpy(target.row(y), source.row(y), source.row_bytes());
    if (y == 0 || y == source.height - 1) continue;
    sharpen_row(source.row(y), target.row(y), source.row_bytes(), source.channels, source.stride,
                factor);
  }
}

}  // namespace oneflow::image
