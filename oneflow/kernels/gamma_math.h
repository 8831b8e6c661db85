#pragma once

// The regularised incomplete gamma functions P(a, x) and Q = 1 - P, for pointwise.def. Both g++ and
// NVRTC compile this file. The includer provides what pointwise_math.h asks for. T is double.

#include "oneflow/kernels/pointwise_math.h"

// A loop over elements calls these, so that an element's result does not depend on its position.
#ifdef __CUDACC_RTC__
#define OF_SCALAR_MATH __device__ __noinline__
#else
#define OF_SCALAR_MATH [[gnu::noinline]]
#endif

namespace oneflow::math {

inline constexpr double kTwoPi = 6.28318530717958647693;
// Neither expansion needs this many terms below kLargeShape.
inline constexpr int kMostGammaTerms = 4000;
inline constexpr double kLargeShape = 1e5;
// An expansion for such a result ends at a term of this share of its sum.
template <class Result>
inline constexpr double kGammaTolerance = sizeof(Result) == 4 ? 1e-10 : 1e-17;

// x / a - 1 - log(x / a), which is 0 where the density peaks.
template <class T>
OF_MATH T distance_from_peak(T a, T x) {
  const T excess = (x - a) / a;
  return fabs(excess - (fabs(excess) < 0.5 ? log1p(excess) : log(x / a)));
}

// x^a exp(-x) / gamma(a). For a large a, Stirling's series cancels the huge terms beforehand.
template <class T>
OF_MATH T gamma_weight(T a, T x) {
  if (a < 20) return exp(a * log(x) - x) / tgamma(a);
  const T r = 1 / (a * a);
  const T stirling = (1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r / 1680))) / a;
  return sqrt(a / kTwoPi) * exp(-a * distance_from_peak(a, x) - stirling);
}

// The derivative of P by x.
template <class T>
OF_SCALAR_MATH T gamma_density(T a, T x) {
  return x == 0 ? pow(x, a - 1) : gamma_weight(a, x) / x;
}

// P for x < a + 1.
template <class T>
OF_MATH T lower_gamma_series(T a, T x, T tolerance) {
  T sum = 1;
  T term = 1;
  for (int n = 1; n < kMostGammaTerms && term > sum * tolerance; ++n) {
    term *= x / (a + n);
    sum += term;
  }
  return gamma_weight(a, x) / a * sum;
}

// Q for x >= a + 1: Legendre's continued fraction, evaluated from the front by Lentz's method.
template <class T>
OF_MATH T upper_gamma_fraction(T a, T x, T tolerance) {
  const T weight = gamma_weight(a, x);
  T fraction = x + 1 - a;
  T numerators = fraction;
  T denominators = 0;
  for (int n = 1; n < kMostGammaTerms && weight != 0; ++n) {
    const T above = n * (a - n);
    const T beside = x + (2 * n + 1) - a;
    numerators = beside + above / numerators;
    denominators = 1 / (beside + above * denominators);
    fraction *= numerators * denominators;
    if (fabs(numerators * denominators - 1) < 30 * tolerance) break;
  }
  return weight / fraction;
}

// Q for a < 0.001 and x < a + 1, where 1 - P would lose its digits.
template <class T>
OF_MATH T upper_gamma_of_small_shape(T a, T x) {
  // The Taylor series of log(gamma(1 + a)): Euler's constant, then zeta(n) / n.
  const T log_factorial =
      a * (-0.5772156649015329 +
           a * (0.8224670334241132 + a * (-0.4006856343865314 + a * 0.2705808084277845)));
  const T log_lead = a * log(x) - log_factorial;
  T sum = 0;
  T term = 1;
  for (int n = 1; n < 20; ++n) {
    term *= -x / n;
    sum += term / (a + n);
  }
  return -expm1(log_lead) - exp(log_lead) * a * sum;
}

// The smaller of P and Q, by two terms of Temme's uniform expansion. Above kLargeShape the result
// underflows before eta leaves the range in which these Taylor polynomials serve.
template <class T>
OF_MATH T gamma_tail_of_large_shape(T a, T x) {
  const T distance = distance_from_peak(a, x);
  if (a * distance > 750) return 0;
  const T side = x < a ? -1 : 1;
  const T eta = side * sqrt(2 * distance);
  const T high = 1.0 / 864 + eta * (1.0 / 2835 + eta * (-139.0 / 777600 + eta / 25515));
  const T first = -1.0 / 3 + eta * (1.0 / 12 + eta * (-2.0 / 135 + eta * high));
  const T second = -1.0 / 540 + eta * (-1.0 / 288 + eta / 378);
  return erfc(sqrt(a * distance)) / 2 +
         side * exp(-a * distance) / sqrt(kTwoPi * a) * (first + second / a);
}

// Q if `upper`, and else P. Each method gives the one that is small, or at least not near 1.
template <class T>
OF_SCALAR_MATH T incomplete_gamma(T a, T x, bool upper, T tolerance) {
  const auto from_lower = [upper](T p) { return upper ? 1 - p : p; };
  const auto from_upper = [upper](T q) { return upper ? q : 1 - q; };
  const bool endless_a = !is_finite(a) && !is_nan(a);
  const bool endless_x = !is_finite(x) && !is_nan(x);
  if (a < 0 || x < 0 || (a == 0 && !(x > 0)) || (endless_a && endless_x)) return sqrt(T(-1));
  if (x == 0 || endless_a) return from_lower(0);
  if (a == 0 || endless_x) return from_upper(0);
  if (is_nan(a) || is_nan(x)) return a + x;
  if (a > kLargeShape) {
    const T tail = gamma_tail_of_large_shape(a, x);
    return x < a ? from_lower(tail) : from_upper(tail);
  }
  if (x >= a + 1) return from_upper(upper_gamma_fraction(a, x, tolerance));
  if (a < 0.001) return from_upper(upper_gamma_of_small_shape(a, x));
  return from_lower(lower_gamma_series(a, x, tolerance));
}

}  // namespace oneflow::math
