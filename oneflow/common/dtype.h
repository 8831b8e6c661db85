#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <type_traits>

#include "oneflow/common/half.h"

namespace oneflow {

// Stored plans hold these numbers, so a new dtype goes last. Their order means nothing.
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
  kComplex32,
  kComplex64,
  kComplex128,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat8E4M3FN,
  kFloat8E5M2,
  kFloat8E4M3FNUZ,
  kFloat8E5M2FNUZ,
  kFloat8E8M0FNU,
};

enum class DTypeKind : uint8_t { kBool, kUnsigned, kSigned, kFloat, kComplex };

struct DTypeTraits {
  const char* name;
  DTypeKind kind;
  uint8_t bytes;
  uint8_t precision;        // it holds every integer of so many bits
  uint8_t exponent_bits;    // of a float, or of each part of a complex number
  const char* device_type;  // as a CUDA kernel spells it
};

// A row for each DType, in that order.
inline constexpr DTypeTraits kDTypes[] = {
    {"bool", DTypeKind::kBool, 1, 1, 0, "bool"},
    {"uint8", DTypeKind::kUnsigned, 1, 8, 0, "unsigned char"},
    {"int8", DTypeKind::kSigned, 1, 7, 0, "signed char"},
    {"int16", DTypeKind::kSigned, 2, 15, 0, "short"},
    {"int32", DTypeKind::kSigned, 4, 31, 0, "int"},
    {"int64", DTypeKind::kSigned, 8, 63, 0, "long long"},
    {"float16", DTypeKind::kFloat, 2, 11, 5, "oneflow::cuda::Half"},
    {"bfloat16", DTypeKind::kFloat, 2, 8, 8, "oneflow::cuda::BFloat16"},
    {"float32", DTypeKind::kFloat, 4, 24, 8, "float"},
    {"float64", DTypeKind::kFloat, 8, 53, 11, "double"},
    // A kernel sees a complex number only as its two parts.
    {"complex32", DTypeKind::kComplex, 4, 11, 5, ""},
    {"complex64", DTypeKind::kComplex, 8, 24, 8, ""},
    {"complex128", DTypeKind::kComplex, 16, 53, 11, ""},
    {"uint16", DTypeKind::kUnsigned, 2, 16, 0, "unsigned short"},
    {"uint32", DTypeKind::kUnsigned, 4, 32, 0, "unsigned"},
    {"uint64", DTypeKind::kUnsigned, 8, 64, 0, "unsigned long long"},
    {"float8_e4m3fn", DTypeKind::kFloat, 1, 4, 4, "oneflow::cuda::Float8E4M3FN"},
    {"float8_e5m2", DTypeKind::kFloat, 1, 3, 5, "oneflow::cuda::Float8E5M2"},
    {"float8_e4m3fnuz", DTypeKind::kFloat, 1, 4, 4, "oneflow::cuda::Float8E4M3FNUZ"},
    {"float8_e5m2fnuz", DTypeKind::kFloat, 1, 3, 5, "oneflow::cuda::Float8E5M2FNUZ"},
    {"float8_e8m0fnu", DTypeKind::kFloat, 1, 1, 8, "oneflow::cuda::Float8E8M0FNU"},
};
inline constexpr int kDTypeCount = std::extent_v<decltype(kDTypes)>;

constexpr const DTypeTraits& traits_of(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }
constexpr const char* dtype_name(DType dtype) { return traits_of(dtype).name; }
constexpr size_t item_size(DType dtype) { return traits_of(dtype).bytes; }
constexpr int precision_of(DType dtype) { return traits_of(dtype).precision; }
constexpr bool is_floating(DType dtype) { return traits_of(dtype).kind == DTypeKind::kFloat; }
constexpr bool is_complex(DType dtype) { return traits_of(dtype).kind == DTypeKind::kComplex; }
constexpr bool is_differentiable(DType dtype) { return is_floating(dtype) || is_complex(dtype); }
constexpr bool is_signed(DType dtype) {
  return (is_differentiable(dtype) && dtype != DType::kFloat8E8M0FNU) ||
         traits_of(dtype).kind == DTypeKind::kSigned;
}
constexpr bool is_16bit_float(DType dtype) { return is_floating(dtype) && item_size(dtype) == 2; }
constexpr bool is_8bit_float(DType dtype) { return is_floating(dtype) && item_size(dtype) == 1; }
constexpr bool is_wide_unsigned(DType dtype) {
  return traits_of(dtype).kind == DTypeKind::kUnsigned && item_size(dtype) > 1;
}
// Every kernel is written for these. dispatch() keeps the others from a kernel that is not.
constexpr bool is_basic(DType dtype) {
  constexpr uint64_t kBasic = [] {
    uint64_t bits = 0;
    for (int i = 0; i < kDTypeCount; ++i) {
      const auto each = static_cast<DType>(i);
      if (!is_complex(each) && !is_8bit_float(each) && !is_wide_unsigned(each))
        bits |= uint64_t{1} << i;
    }
    return bits;
  }();
  return (kBasic >> static_cast<int>(dtype) & 1U) != 0;
}
// Booleans rank below integers, integers below floats, and floats below complex numbers.
constexpr int category(DType dtype) {
  if (dtype == DType::kBool) return 0;
  if (is_complex(dtype)) return 3;
  return is_floating(dtype) ? 2 : 1;
}
// The type in which arithmetic on `dtype` is carried out.
constexpr DType math_dtype(DType dtype) {
  return is_floating(dtype) && item_size(dtype) <= 2 ? DType::kFloat32 : dtype;
}

// The same in a kernel's formula, which is compiled for three types only.
constexpr DType compute_dtype(DType dtype) {
  return is_floating(dtype) ? math_dtype(dtype) : DType::kInt64;
}

// The dtype of a complex number's parts. Any other dtype is its own.
DType real_dtype(DType dtype);
// The smallest complex dtype whose parts hold a floating or complex `dtype`.
DType complex_dtype(DType dtype);

// The dtype of the higher category, or else the smallest that holds both. As in PyTorch, it throws
// for an 8-bit float with another dtype, and for uint16 to uint64 with another that is no float.
DType promote(DType a, DType b);

// Throws the NotImplementedError of an op that lacks the dtype.
[[noreturn]] void refuse_dtype(DType dtype);

std::ostream& operator<<(std::ostream& out, DType dtype);

// Calls visitor(std::type_identity<T>{}) with the C++ type T that stores a basic `dtype`.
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
      return visitor(std::type_identity<double>{});
    default:
      refuse_dtype(dtype);
  }
}

}  // namespace oneflow
