#include "oneflow/common/half.h"

#include <gtest/gtest.h>

#include <cmath>

namespace oneflow {
namespace {

// The value of a non-negative 16-bit float, from the definition of its format.
double value_of(uint32_t bits, int fraction_bits, int bias) {
  const int exponent = static_cast<int>(bits >> fraction_bits);
  const double fraction = std::ldexp(bits & ((1U << fraction_bits) - 1), -fraction_bits);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

template <class T>
void check_every_value(int fraction_bits, int bias, uint32_t infinity) {
  for (uint32_t bits = 0; bits < infinity; ++bits) {
    const double value = value_of(bits, fraction_bits, bias);
    const auto halfway = static_cast<float>((value + value_of(bits + 1, fraction_bits, bias)) / 2);
    ASSERT_EQ(static_cast<float>(std::bit_cast<T>(static_cast<uint16_t>(bits))), value);
    ASSERT_EQ(T(static_cast<float>(-value)).bits, bits | 0x8000U);
    ASSERT_EQ(T(std::nextafter(halfway, 0.0F)).bits, bits);
    ASSERT_EQ(T(halfway).bits, bits + bits % 2);
    ASSERT_EQ(T(std::nextafter(halfway, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(static_cast<float>(T(INFINITY)), INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(T(NAN))));
}

TEST(Half, ConvertsExactlyAndRoundsToNearestEven) { check_every_value<Half>(10, 15, 0x7c00); }

TEST(BFloat16, ConvertsExactlyAndRoundsToNearestEven) {
  check_every_value<BFloat16>(7, 127, 0x7f80);
}

}  // namespace
}  // namespace oneflow
