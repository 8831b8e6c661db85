#include "oneflow/comm/cpu/combine.h"

#include <type_traits>

namespace oneflow::comm {
namespace {

template <class T>
using Arithmetic = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

template <class T, Reduction kReduction>
void combine(void* result, const void* a, const void* b, size_t count) {
#pragma omp simd
  for (size_t i = 0; i < count; ++i) {
    const auto x = static_cast<Arithmetic<T>>(static_cast<const T*>(a)[i]);
    const auto y = static_cast<Arithmetic<T>>(static_cast<const T*>(b)[i]);
    const bool is_nan = x != x;  // NOLINT(misc-redundant-expression)
    T& combined = static_cast<T*>(result)[i];
    if constexpr (kReduction == Reduction::kMin) combined = T(x < y || is_nan ? x : y);
    if constexpr (kReduction == Reduction::kMax) combined = T(x > y || is_nan ? x : y);
    if constexpr (kReduction == Reduction::kSum) combined = T(x + y);
    if constexpr (kReduction == Reduction::kProduct) combined = T(x * y);
  }
}

}  // namespace

Combine combine_for(Reduction reduction, DType dtype) {
  return visit_dtype(dtype, [&]<class T>(std::type_identity<T>) -> Combine {
    if constexpr (std::is_same_v<T, bool>) {
      const bool is_and = reduction == Reduction::kMin || reduction == Reduction::kProduct;
      return is_and ? combine<uint8_t, Reduction::kMin> : combine<uint8_t, Reduction::kMax>;
    } else {
      if (reduction == Reduction::kMin) return combine<T, Reduction::kMin>;
      if (reduction == Reduction::kMax) return combine<T, Reduction::kMax>;
      return reduction == Reduction::kProduct ? combine<T, Reduction::kProduct>
                                              : combine<T, Reduction::kSum>;
    }
  });
}

void divide(const vm::Operand& sums, int ranks) {
  visit_dtype(sums.dtype, [&]<class T>(std::type_identity<T>) {
    T* values = sums.as<T>();
    const int64_t count = sums.numel();
    for (int64_t i = 0; i < count; ++i)
      values[i] = T(static_cast<Arithmetic<T>>(values[i]) / ranks);
  });
}

}  // namespace oneflow::comm
