#include "oneflow/common/scalar.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <ostream>

namespace oneflow {

Scalar Scalar::load(const void* address, DType dtype) {
  if (dtype == DType::kBool) return *static_cast<const uint8_t*>(address) != 0;
  return visit_dtype(dtype, [&]<class T>(std::type_identity<T>) -> Scalar {
    T value;
    std::memcpy(&value, address, sizeof(T));
    if constexpr (std::is_arithmetic_v<T>) {
      return value;
    } else {
      return static_cast<float>(value);
    }
  });
}

void Scalar::store(void* address, DType dtype) const {
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    T value;
    if constexpr (std::is_same_v<T, bool>) {
      value = to_bool();
    } else if constexpr (std::is_integral_v<T>) {
      value = static_cast<T>(to_int());
    } else if constexpr (std::is_floating_point_v<T>) {
      value = is_floating() ? static_cast<T>(to_double()) : static_cast<T>(bits_);
    } else {
      value = T(static_cast<float>(to_double()));
    }
    std::memcpy(address, &value, sizeof(T));
  });
}

Scalar Scalar::rounded_to(DType dtype) const {
  int64_t element = 0;
  store(&element, dtype);
  return load(&element, dtype);
}

bool Scalar::fits(DType dtype) const {
  if (dtype == DType::kBool) return true;
  if (oneflow::is_floating(dtype)) {
    return !std::isfinite(to_double()) || std::isfinite(rounded_to(dtype).to_double());
  }
  if (is_floating() && !(to_double() >= -0x1p63 && to_double() < 0x1p63)) return false;
  // As in C, a small negative integer wraps around in an unsigned type.
  const bool wraps = dtype == DType::kUInt8 && !is_floating();
  const int64_t value = wraps && bits_ > -256 ? std::abs(bits_) : to_int();
  return Scalar(value).rounded_to(dtype).to_int() == value;
}

std::ostream& operator<<(std::ostream& out, const Scalar& scalar) {
  return scalar.is_floating() ? out << scalar.to_double() : out << scalar.to_int();
}

}  // namespace oneflow
