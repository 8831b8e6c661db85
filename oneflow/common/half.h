#pragma once

// The two 16-bit floating-point formats, as storage: arithmetic is done in float. The conversions
// round to nearest even and have no branches, so loops over them vectorise.

#include <bit>
#include <cstdint>

namespace oneflow {

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = (word + 0x7fffU + ((word >> 16) & 1U)) >> 16;
    bits = static_cast<uint16_t>((word & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    // Between 0.5 and 1 floats are 2^-24 apart, as subnormal halves are, so the addition rounds.
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    const uint32_t normal = (magnitude - kRebias + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    uint32_t result = magnitude < 0x38800000U ? subnormal : normal;  // 2^-14
    result = magnitude >= 0x47800000U ? 0x7c00U : result;            // 2^16
    result = magnitude > 0x7f800000U ? 0x7e00U : result;
    bits = static_cast<uint16_t>(result | ((word >> 16) & 0x8000U));
  }
  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    const auto subnormal =
        std::bit_cast<uint32_t>(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
    uint32_t word = magnitude < 0x400U ? subnormal : (magnitude << 13) + kRebias;
    word = magnitude >= 0x7c00U ? word + kRebias : word;
    return std::bit_cast<float>(word | ((bits & 0x8000U) << 16));
  }

 private:
  static constexpr uint32_t kRebias = (127U - 15U) << 23;
};

}  // namespace oneflow
