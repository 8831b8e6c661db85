#include "oneflow/image/warp.h"

#include <cmath>
#include <cstring>

#include "oneflow/common/error.h"

namespace oneflow::image {
namespace {

// Coordinates have 16 fractional bits, as Pillow's do, so that both pick the same pixels.
constexpr int kFractionBits = 16;
constexpr double kMaxCoordinate = 1e12;

int64_t fixed(double value) {
  return static_cast<int64_t>(std::floor(std::ldexp(value, kFractionBits) + 0.5));
}

// The views are taken by value: a store of a byte could alias one that was behind a reference.
template <int64_t kChannels>
void mirror_rows(Source source, Target target) {
  for (int64_t y = 0; y < source.height; ++y) {
    const uint8_t* from = source.row(y) + source.row_bytes();
    uint8_t* to = target.row(y);
    for (int64_t x = 0; x < source.width; ++x)
      std::memcpy(to + x * kChannels, from - (x + 1) * kChannels, kChannels);
  }
}

template <int64_t kChannels>
void warp_rows(Source source, Target target, const std::array<double, 6>& m, const uint8_t* fill) {
  const int64_t du = fixed(m[0]);
  const int64_t dv = fixed(m[3]);
  for (int64_t y = 0; y < target.height; ++y) {
    int64_t u = fixed(m[2] + m[0] / 2 + m[1] / 2) + y * fixed(m[1]);
    int64_t v = fixed(m[5] + m[3] / 2 + m[4] / 2) + y * fixed(m[4]);
    uint8_t* to = target.row(y);
    for (int64_t x = 0; x < target.width; ++x, u += du, v += dv) {
      const int64_t column = u >> kFractionBits;
      const int64_t row = v >> kFractionBits;
      const bool inside = column >= 0 && column < source.width && row >= 0 && row < source.height;
      std::memcpy(to + x * kChannels, inside ? source.row(row) + column * kChannels : fill,
                  kChannels);
    }
  }
}

}  // namespace

void mirror(const Source& source, const Target& target) {
  (source.channels == 3 ? mirror_rows<3> : mirror_rows<1>)(source, target);
}

void warp_nearest(const Source& source, const Target& target, const std::array<double, 6>& m,
                  const std::array<uint8_t, 3>& fill) {
  for (const double entry : m) {
    const double reach = std::abs(entry) * static_cast<double>(target.width + target.height);
    OF_CHECK_AS(kValue, reach < kMaxCoordinate, "an affine transform's coefficient of ", entry,
                " is out of range");
  }
  (source.channels == 3 ? warp_rows<3> : warp_rows<1>)(source, target, m, fill.data());
}

}  // namespace oneflow::image
