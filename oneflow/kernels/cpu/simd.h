#pragma once

// What the vectorised loops share: dispatch on the instruction set, and the types they work in.

#include <cstdint>
#include <type_traits>

#include "oneflow/common/dtype.h"
#include "oneflow/common/integers.h"

// Compiles a function for AVX-512, for AVX2 with FMA and for the baseline; the loader picks one.
// Only what is inlined into it gains, and it must not throw. Clang cannot clone templates.
#if defined(__x86_64__) && !defined(__clang__)
#define OF_VECTORISED [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#else
#define OF_VECTORISED
#endif

// Compile a function for one set alone. It may be called only if has_avx512(), or has_avx2().
#ifdef __x86_64__
#define OF_AVX512 [[gnu::target("avx512f,avx512dq,fma")]]
#define OF_AVX2 [[gnu::target("avx2,fma")]]
#else
#define OF_AVX512
#define OF_AVX2
#endif

#define OF_INLINE [[gnu::always_inline]] inline
#define OF_INLINE_LAMBDA __attribute__((always_inline))

namespace oneflow::kernels::cpu {

inline bool has_avx512() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512dq");
#else
  return false;
#endif
}

inline bool has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

template <class T>
inline constexpr DType kDTypeOf = std::is_same_v<T, float>    ? DType::kFloat32
                                  : std::is_same_v<T, double> ? DType::kFloat64
                                                              : DType::kInt64;

// The type in which many values of a compute type are summed.
template <class T>
using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

// The type in which a stored element is compared or computed.
template <class E>
using ValueOf = std::conditional_t<std::is_class_v<E>, float, E>;

// Calls visitor(T{}) with the type T in which a floating `dtype` is computed.
template <class Visitor>
void visit_float_type(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kFloat64) {
    visitor(double{});
  } else {
    visitor(float{});
  }
}

// The same for any dtype.
template <class Visitor>
void visit_compute_type(DType dtype, const Visitor& visitor) {
  if (is_floating(dtype)) {
    visit_float_type(dtype, visitor);
  } else {
    visitor(int64_t{});
  }
}

// For loops that convert as they go: calls visitor(E{}) with the type that stores a float or int64.
template <class Visitor>
void visit_float_or_int64(DType dtype, const Visitor& visitor) {
  if (dtype == DType::kFloat16) return visitor(Half{});
  if (dtype == DType::kBFloat16) return visitor(BFloat16{});
  visit_compute_type(dtype, visitor);
}

// Calls visitor(W{}) with the unsigned type W of `bytes` bytes, for code that only moves elements.
template <class Visitor>
void visit_word(size_t bytes, const Visitor& visitor) {
  switch (bytes) {
    case 1:
      return visitor(uint8_t{});
    case 2:
      return visitor(uint16_t{});
    case 4:
      return visitor(uint32_t{});
    default:
      return visitor(uint64_t{});
  }
}

}  // namespace oneflow::kernels::cpu
