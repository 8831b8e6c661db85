#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <type_traits>

#include "oneflow/common/half.h"

namespace oneflow {

enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};
inline constexpr int kDTypeCount = 10;

constexpr size_t item_size(DType dtype) {
  constexpr uint8_t kSizes[kDTypeCount] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}
constexpr bool is_floating(DType dtype) { return dtype >= DType::kFloat16; }
constexpr bool is_16bit_float(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}
// Booleans rank below integers, and integers below floats.
constexpr int category(DType dtype) {
  if (dtype == DType::kBool) return 0;
  return is_floating(dtype) ? 2 : 1;
}
// The type in which arithmetic on `dtype` is carried out.
constexpr DType math_dtype(DType dtype) { return is_16bit_float(dtype) ? DType::kFloat32 : dtype; }

// The smallest dtype that holds both.
DType promote(DType a, DType b);

const char* dtype_name(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);

// Calls visitor(std::type_identity<T>{}) with the C++ type T that stores `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::kBool:
      return visitor(std::type_identity<bool>{});
    case DType::kUInt8:
      return visitor(std::type_identity<uint8_t>{});
    case DType::kInt8:
      return visitor(std::type_identity<int8_t>{});
    case DType::kInt16:
      return visitor(std::type_identity<int16_t>{});
    case DType::kInt32:
      return visitor(std::type_identity<int32_t>{});
    case DType::kInt64:
      return visitor(std::type_identity<int64_t>{});
    case DType::kFloat16:
      return visitor(std::type_identity<Half>{});
    case DType::kBFloat16:
      return visitor(std::type_identity<BFloat16>{});
    case DType::kFloat32:
      return visitor(std::type_identity<float>{});
    case DType::kFloat64:
      break;
  }
  return visitor(std::type_identity<double>{});
}

}  // namespace oneflow
