#pragma once

// What the formulas of pointwise.def call beside the C math library. Both g++ and NVRTC compile
// this file, so it includes nothing. T is float, double or a 64-bit integer. The includer first
// makes the math functions visible in this namespace, overloaded for float and double.

#ifdef __CUDACC_RTC__
#define OF_MATH __device__ __forceinline__
#else
#define OF_MATH [[gnu::always_inline]] inline
#endif

namespace oneflow::math {

template <class T>
inline constexpr bool kIsFloat = T(1) / T(2) != T(0);

template <class T>
OF_MATH bool is_nan(T a) {
  return a != a;  // NOLINT(misc-redundant-expression)
}

template <class T>
OF_MATH bool is_finite(T a) {
  return !is_nan(a * T(0));
}

// A NaN in either argument wins. Written with ||, nested calls would not vectorise.
template <class T>
OF_MATH T larger(T a, T b) {
  const T ordered = a > b ? a : b;
  return is_nan(a) ? a : ordered;
}

template <class T>
OF_MATH T smaller(T a, T b) {
  const T ordered = a < b ? a : b;
  return is_nan(a) ? a : ordered;
}

template <class T>
OF_MATH T sign_of(T a) {
  return T(a > T(0)) - T(a < T(0));
}

// Applies a function that is the identity on integers.
#define OF_MATH_ROUNDING(name, function) \
  template <class T>                     \
  OF_MATH T name(T a) {                  \
    if constexpr (kIsFloat<T>) {         \
      return function(a);                \
    } else {                             \
      return a;                          \
    }                                    \
  }
OF_MATH_ROUNDING(round_down, floor)
OF_MATH_ROUNDING(round_up, ceil)
OF_MATH_ROUNDING(round_to_zero, trunc)
OF_MATH_ROUNDING(round_to_even, rint)
#undef OF_MATH_ROUNDING

template <class T>
OF_MATH T magnitude(T a) {
  if constexpr (kIsFloat<T>) {
    return fabs(a);
  } else {
    return a < 0 ? -a : a;
  }
}

// The integer forms avoid the two divisions that trap: by 0, and of the lowest value by -1.
template <class T>
OF_MATH T truncated_quotient(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return trunc(a / b);
  } else {
    return b == 0 || b == -1 ? a * b : a / b;
  }
}

template <class T>
OF_MATH T truncated_remainder(T a, T b) {
  if constexpr (kIsFloat<T>) {
    return fmod(a, b);
  } else {
    return b == 0 || b == -1 ? 0 : a % b;
  }
}

// These two are given the truncated remainder of a and b.
template <class T>
OF_MATH T floored_remainder(T b, T rest) {
  return rest != T(0) && (rest < T(0)) != (b < T(0)) ? rest + b : rest;
}

template <class T>
OF_MATH T floored_quotient(T a, T b, T rest) {
  const T borrow = (rest < T(0) && b > T(0)) || (rest > T(0) && b < T(0)) ? T(1) : T(0);
  if constexpr (kIsFloat<T>) {
    // a / b may round up to a whole number that the true quotient does not reach.
    return b == T(0) ? a / b : rint((a - rest) / b) - borrow;
  } else {
    return truncated_quotient(a, b) - borrow;
  }
}

template <class T>
OF_MATH T power(T base, T exponent) {
  if constexpr (kIsFloat<T>) {
    return pow(base, exponent);
  } else {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    T result = 1;
    for (; exponent != 0; exponent /= 2) {
      if (exponent % 2 != 0) result *= base;
      base *= base;
    }
    return result;
  }
}

template <class T>
OF_MATH T shift_left(T a, T b) {
  return b < 0 || b > 63 ? 0 : a << b;
}

template <class T>
OF_MATH T shift_right(T a, T b) {
  return a >> (b < 0 || b > 63 ? 63 : b);
}

template <class T>
OF_MATH T logistic(T a) {
  return T(1) / (T(1) + exp(-a));
}

// log(1 + exp(a)), without overflow.
template <class T>
OF_MATH T soft_plus(T a) {
  return larger(a, T(0)) + log1p(exp(-fabs(a)));
}

template <class T>
OF_MATH T normal_cdf(T a) {
  return T(0.5) * (T(1) + erf(a * T(0.70710678118654752440)));
}

template <class T>
OF_MATH T normal_pdf(T a) {
  return T(0.39894228040143267794) * exp(T(-0.5) * a * a);
}

// The tanh approximation of 2 * normal_cdf(a) - 1.
template <class T>
OF_MATH T cubic_tanh(T a) {
  return tanh(T(0.79788456080286535588) * (a + T(0.044715) * a * a * a));
}

template <class T>
OF_MATH T tanh_gelu(T a) {
  return T(0.5) * a * (T(1) + cubic_tanh(a));
}

template <class T>
OF_MATH T tanh_gelu_slope(T a) {
  const T t = cubic_tanh(a);
  const T inner_slope = T(0.79788456080286535588) * (T(1) + T(3 * 0.044715) * a * a);
  return T(0.5) * (T(1) + t + a * (T(1) - t * t) * inner_slope);
}

#ifdef __CUDACC_RTC__

// With erf and tanh, a GPU computes a GELU of 16-bit tensors slower than it moves them. These forms
// have one exponential, which a slope shares with its value. The probabilities are within 4e-7.

OF_MATH float normal_bell(float a) { return __expf(-0.5F * a * a); }
OF_MATH float normal_pdf(float a) { return 0.39894228F * normal_bell(a); }

// The tail is the bell times a polynomial in t, fitted for the least greatest error (5e-9).
OF_MATH float normal_cdf(float a) {
  const float t = __fdividef(1.0F, fmaf(0.275F, fabsf(a), 1.0F));
  float sum = fmaf(-0.114858596F, t, 0.451999836F);
  sum = fmaf(sum, t, -0.330995294F);
  sum = fmaf(sum, t, 0.33393387F);
  sum = fmaf(sum, t, 0.0421108263F);
  sum = fmaf(sum, t, 0.117809361F);
  const float tail = sum * t * normal_bell(a);
  return a < 0 ? tail : 1.0F - tail;
}

// (1 + cubic_tanh(a)) / 2
OF_MATH float cubic_logistic(float a) {
  return __fdividef(1.0F, 1.0F + __expf(a * fmaf(a * a, -0.0713548163F, -1.59576912F)));
}
OF_MATH float tanh_gelu(float a) { return a * cubic_logistic(a); }
OF_MATH float tanh_gelu_slope(float a) {
  const float s = cubic_logistic(a);
  return fmaf(a * s * (1.0F - s), fmaf(a * a, 0.214064449F, 1.59576912F), s);
}

#endif

template <class T>
OF_MATH T tanh_gelu_curvature(T a) {
  const T t = cubic_tanh(a);
  const T bend = T(0.79788456080286535588 * 3 * 0.044715) * a * a;
  const T inner_slope = T(0.79788456080286535588) + bend;
  return (T(1) - t * t) * (inner_slope + bend - a * t * inner_slope * inner_slope);
}

template <class T>
OF_MATH T silu_slope(T a) {
  const T s = logistic(a);
  return s * (T(1) + a * (T(1) - s));
}

template <class T>
OF_MATH T mish_slope(T a) {
  const T t = tanh(soft_plus(a));
  return t + a * logistic(a) * (T(1) - t * t);
}

// Measuring from the nearer end makes both ends exact.
template <class T>
OF_MATH T interpolate(T start, T end, T weight) {
  return fabs(weight) < T(0.5) ? start + weight * (end - start)
                               : end - (end - start) * (T(1) - weight);
}

}  // namespace oneflow::math
