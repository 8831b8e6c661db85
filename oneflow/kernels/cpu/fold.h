#pragma once

// Folding many values into one, in an order that depends only on how many there are.

#include <cstdint>
#include <limits>

#include "oneflow/kernels/cpu/simd.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::kernels::cpu {

template <ReduceOp kOp, class T>
constexpr T identity() {
  using Limits = std::numeric_limits<T>;
  if constexpr (kOp == ReduceOp::kMax) {
    return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  } else if constexpr (kOp == ReduceOp::kMin) {
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  } else {
    return kOp == ReduceOp::kProd ? 1 : 0;
  }
}

template <class T>
OF_INLINE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

// A NaN wins kMax and kMin.
template <ReduceOp kOp, class T>
OF_INLINE T combine(T a, T b) {
  if constexpr (kOp == ReduceOp::kSum) {
    return a + b;
  } else if constexpr (kOp == ReduceOp::kProd) {
    return a * b;
  } else {
    const T extreme = (kOp == ReduceOp::kMax ? b > a : b < a) ? b : a;
    return is_nan(b) ? b : extreme;
  }
}

// Combines term(0) to term(count - 1) in type T. Independent lanes let the loop vectorise without
// the compiler's reordering anything, and hide the latency of each step.
template <ReduceOp kOp, class T, class Term>
OF_INLINE T fold(int64_t count, const Term& term) {
  constexpr int kLanes = 32;
  T result = identity<kOp, T>();
  int64_t done = 0;
  if (count >= kLanes) {
    T lanes[kLanes];
#pragma omp simd
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = term(lane);
    for (done = kLanes; done + kLanes <= count; done += kLanes) {
#pragma omp simd
      for (int lane = 0; lane < kLanes; ++lane) {
        lanes[lane] = combine<kOp, T>(lanes[lane], term(done + lane));
      }
    }
#pragma omp simd
    for (int lane = 0; lane < 8; ++lane) {
      lanes[lane] = combine<kOp>(combine<kOp>(lanes[lane], lanes[lane + 8]),
                                 combine<kOp>(lanes[lane + 16], lanes[lane + 24]));
    }
    for (int lane = 0; lane < 4; ++lane) {
      result = combine<kOp>(result, combine<kOp>(lanes[lane], lanes[lane + 4]));
    }
  }
  for (; done < count; ++done) result = combine<kOp, T>(result, term(done));
  return result;
}

}  // namespace oneflow::kernels::cpu
