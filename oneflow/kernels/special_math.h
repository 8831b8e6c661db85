#pragma once

// The special functions of pointwise.def that the C library lacks. Both g++ and NVRTC compile this
// file, and CUDA's own function serves where it has one. The includer provides what
// pointwise_math.h asks for. Those that are OF_MATH have no loop of a varying length, and
// vectorise.

#include "oneflow/kernels/gamma_math.h"

#ifdef __CUDACC_RTC__
#define OF_UNROLL _Pragma("unroll")
#else
#define OF_UNROLL _Pragma("GCC unroll 40")
#endif

namespace oneflow::math {

inline constexpr double kPi = kTwoPi / 2;
inline constexpr double kSqrtHalf = 0.70710678118654752440;
inline constexpr double kTwoOverRootPi = 1.12837916709551257390;

#ifdef __CUDACC_RTC__
#define OF_DOUBLE(bits) __longlong_as_double(bits)
#else
#define OF_DOUBLE(bits) __builtin_bit_cast(double, bits)
#endif

template <class T>
OF_MATH T infinity() {
  return T(OF_DOUBLE(0x7ff0000000000000LL));
}

template <class T>
OF_MATH T not_a_number() {
  return T(OF_DOUBLE(0x7ff8000000000000LL));
}

// log(exp(a * log_base) + exp(b * log_base)) / log_base. Equal infinities have no difference.
template <class T>
OF_MATH T log_of_sum(T a, T b, T log_base) {
  const T gap = a == b ? T(0) : fabs(a - b);
  return larger(a, b) + log1p(exp(-gap * log_base)) * (T(1) / log_base);
}

// Exact for a whole `power`, also where 2 ^ power alone is out of range.
template <class T>
OF_MATH T times_power_of_two(T x, T power) {
  const T whole = is_nan(power) ? T(0) : trunc(smaller(larger(power, T(-4096)), T(4096)));
  return ldexp(power == whole ? x : x * exp2(power - whole), static_cast<int>(whole));
}

template <class T>
OF_MATH T mantissa_of(T x) {
  int exponent = 0;
  return frexp(x, &exponent);
}

template <class T>
OF_MATH T exponent_of(T x) {
  int exponent = 0;
  frexp(x, &exponent);
  return is_finite(x) ? T(exponent) : T(0);
}

// nextafter for floats of any width, on their bits read as signed integers. `mask` leaves out the
// sign, and `inf` is the bits of infinity.
template <class T>
OF_MATH T next_float_bits(T from, T to, T mask, T inf) {
  const T size = from & mask;
  const T goal_size = to & mask;
  const T place = from < 0 ? -size : size;
  const T goal = to < 0 ? -goal_size : goal_size;
  const T outwards = (goal > place) == (place > 0) ? 1 : -1;
  const T moved = size == 0 ? (to & ~mask) | 1 : from + outwards;
  return size > inf ? from : (goal_size > inf || place == goal ? to : moved);
}

// Integers are the bits of a float that `mask` and `inf` describe. Floats need neither.
template <class T>
OF_MATH T next_float_of(T from, T to, T mask, T inf) {
  if constexpr (!kIsFloat<T>) {
    return next_float_bits(from, to, mask, inf);
  } else {
#ifdef __CUDACC_RTC__
    return nextafter(from, to);
#else
    using Bits = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    const auto bits = [](T value) { return std::bit_cast<Bits>(value); };
    return std::bit_cast<T>(
        next_float_bits(bits(from), bits(to), ~bits(-T(0)), bits(infinity<T>())));
#endif
  }
}

// Half the square up to `delta`, and a line of that slope beyond.
template <class T>
OF_MATH T huber_of(T difference, T delta) {
  const T slope = smaller(fabs(difference), delta);
  return slope * (fabs(difference) - T(0.5) * slope);
}

// With `margin` not negative, x is first clamped to that far from 0 and 1.
template <class T>
OF_MATH T log_odds(T x, T margin) {
  const T clamped = x < margin ? margin : smaller(x, T(1) - margin);
  const T p = margin >= T(0) ? clamped : x;
  return log(p / (T(1) - p));
}

template <class T>
OF_MATH T log_odds_gradient(T grad, T x, T margin) {
  const T bound = margin >= T(0) ? margin : T(0);
  const T outside = margin >= T(0) ? T(0) : not_a_number<T>();
  const T inside = grad / (x * (T(1) - x));
  return smaller(x, T(1) - bound) != x || x < bound ? (is_nan(x) ? x : outside) : inside;
}

template <class T>
OF_MATH T sine_ratio(T x) {
  const T angle = T(kPi) * x;
  const T ratio = sin(angle) / angle;
  return x == T(0) ? T(1) : ratio;
}

// Near 0 the two terms would cancel, so a series stands in.
template <class T>
OF_MATH T sine_ratio_slope(T x) {
  const T square = T(kPi * kPi) * x * x;
  T series = 1;
  OF_UNROLL
  for (int k = 5; k > 0; --k) series = T(1) - square * T(1.0 / (2 * k * (2 * k + 3))) * series;
  const T direct = (cos(T(kPi) * x) - sine_ratio(x)) / x;
  return fabs(x) < T(0.1) ? T(-kPi * kPi / 3) * x * series : direct;
}

template <class T>
OF_MATH T greatest_common_divisor(T a, T b) {
  while (b != 0) {
    const T rest = truncated_remainder(a, b);
    a = b;
    b = rest;
  }
  return magnitude(a);
}

template <class T>
OF_MATH T least_common_multiple(T a, T b) {
  return magnitude(truncated_quotient(a, greatest_common_divisor(a, b)) * b);
}

#ifdef __CUDACC_RTC__

template <class T>
OF_MATH T log_gamma(T x) {
  return lgamma(x);
}
template <class T>
OF_MATH T inverse_erf(T x) {
  return erfinv(x);
}
template <class T>
OF_MATH T normal_quantile(T p) {
  return normcdfinv(p);
}
template <class T>
OF_MATH T scaled_erfc(T x) {
  return erfcx(x);
}

#else

// lgamma() itself writes a global variable.
template <class T>
OF_MATH T log_gamma(T x) {
  int sign = 0;
  return sizeof(T) == 4 ? T(lgammaf_r(float(x), &sign)) : T(lgamma_r(x, &sign));
}

// The y >= 0 whose erf is `size` and whose erfc is `rest`; the smaller of the two is exact.
// Winitzki's approximation is within 0.2%, and each of Halley's steps triples the digits.
template <int kSteps>
OF_MATH double erf_root(double size, double rest) {
  using T = double;
  const T shallow = log1p(-size * size);
  const T deep = log(rest * (T(2) - rest));
  const T depth = size < T(0.5) ? -shallow : -deep;
  const T bend = T(2 / (kPi * 0.147)) - depth / 2;
  const T scaled = depth * T(1 / 0.147);
  const T guess = sqrt(scaled / (sqrt(bend * bend + scaled) + bend));
  T y = size < T(1e-10) ? size * T(1 / kTwoOverRootPi) : guess;
  OF_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    const T below = erf(y) - size;
    const T above = rest - erfc(y);
    const T miss = size < T(0.5) ? below : above;
    y -= miss / (exp(-y * y) * T(kTwoOverRootPi) + y * miss);
  }
  return rest == T(0) ? infinity<T>() : y;
}

// In float32 two polynomials serve, as in Giles's "Approximating the erfinv function". They
// interpolate at Chebyshev's nodes, for depths up to 5 and from there to 104.
template <int kSteps>
OF_MATH float erf_root(float size, float rest) {
  constexpr float kShallow[] = {
      -8.931925929e-9F, 2.33359673e-8F,   4.681313475e-7F,  -3.463985269e-6F, -4.972419687e-6F,
      2.183493862e-4F,  -1.252726392e-3F, -4.177392875e-3F, 0.2466402791F,    1.50140936F};
  constexpr float kDeep[] = {74.33886227F,   3.725119853F,   0.8123902745F, -3.171362615F,
                             0.4252322845F,  -0.8128797943F, 0.486909262F,  0.1114408725F,
                             -0.1943501231F, 0.956018339F};
  const float depth = -log(rest * (2 - rest));
  const float root = sqrt(depth);
  float near = 0;
  float far = 0;
  OF_UNROLL
  for (int k = 0; k < 10; ++k) {
    near = near * (depth - 2.5F) + kShallow[k];
    far = far * (1 / root - 0.27F) + kDeep[k];
  }
  return depth < 5 ? near * size : far * root;
}

template <class T>
OF_MATH T inverse_erf(T x) {
  return copysign(erf_root<3>(fabs(x), T(1) - fabs(x)), x);
}

template <class T>
OF_MATH T normal_quantile(T p) {
  const T x = 2 * p - T(1);
  const T rest = 2 * smaller(p, T(1) - p);
  return copysign(erf_root<5>(fabs(x), rest) * T(2 * kSqrtHalf), x);
}

// From 6 on, Laplace's continued fraction, whose numerator and denominator are kept apart.
template <class T>
OF_MATH T scaled_erfc(T given) {
  const double x = given;
  const double near = x < 6 ? x : 0;
  const double inverse_square = 1 / (x * x);
  double above = 1;
  double below = 1;
  OF_UNROLL
  for (int k = 16; k > 0; --k) {
    const double next = above + 0.5 * k * inverse_square * below;
    below = above;
    above = next;
  }
  const double direct = exp(near * near) * erfc(near);
  return T(x < 6 ? direct : kTwoOverRootPi / 2 * below / above / x);
}

#endif

template <class T>
OF_MATH T log_normal_cdf(T x) {
  const T t = x * T(kSqrtHalf);
  const T left = log(scaled_erfc(fabs(t)) / 2) - t * t;
  const T right = log1p(-erfc(fabs(t)) / 2);
  return x < T(0) ? left : right;
}

// The sum over k from 1 of B(2k) * weight(k) * r^k, with the Bernoulli numbers B. From an argument
// of kStirlingShift<T> on, that many terms make the asymptotic series exact.
template <class T>
inline constexpr int kStirlingShift = sizeof(T) == 4 ? 6 : 12;

template <class T, class Weight>
OF_MATH T bernoulli_series(T r, Weight weight) {
  constexpr double kNumbers[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
  T sum = 0;
  OF_UNROLL
  for (int k = sizeof(T) == 4 ? 4 : 8; k > 0; --k) sum = (sum + T(kNumbers[k - 1] * weight(k))) * r;
  return sum;
}

// These two take Stirling's series further right and recur back, and reflect a negative argument.
template <class T>
OF_MATH T log_gamma_slope(T x) {
  const T start = x < T(0) ? T(1) - x : x;
  const T far = start + T(kStirlingShift<T>);
  const T step = T(1) / far;
  T result = log(far) - step / 2 - bernoulli_series(step * step, [](int k) { return 0.5 / k; });
  OF_UNROLL
  for (int k = kStirlingShift<T> - 1; k > 0; --k) result -= T(1) / (start + T(k));
  result -= T(1) / start;
  const T fraction = x - rint(x);
  const T mirrored = result - T(kPi) / tan(T(kPi) * fraction);
  return x < T(0) ? (fraction == T(0) ? not_a_number<T>() : mirrored) : result;
}

template <class T>
OF_MATH T log_gamma_curvature(T x) {
  const T start = x < T(0) ? T(1) - x : x;
  const T step = T(1) / (start + T(kStirlingShift<T>));
  T result = step * (T(1) + step / 2 + bernoulli_series(step * step, [](int) { return 1.0; }));
  OF_UNROLL
  for (int k = kStirlingShift<T> - 1; k >= 0; --k)
    result += T(1) / ((start + T(k)) * (start + T(k)));
  const T pole = T(kPi) / sin(T(kPi) * (x - rint(x)));
  return x < T(0) ? pole * pole - result : result;
}

// x^-s. pow() takes several times as long for bits that a float's result does not have.
template <class Result>
OF_MATH double inverse_power(double x, double s) {
  if (s != floor(s) || s > 8) return sizeof(Result) == 4 && x != 1 ? exp(-s * log(x)) : pow(x, -s);
  const double inverse = 1 / x;
  double power = inverse;
  for (int k = 1; k < int(s); ++k) power *= inverse;
  return power;
}

// The sum of (q + k)^-s over k from 0, by Euler and Maclaurin's formula, for s > 1 and q > 0.
template <class Result>
OF_SCALAR_MATH double zeta_of_positive(double s, double q) {
  const double far = q + kStirlingShift<Result>;
  const double last = inverse_power<Result>(far, s);
  double weights[9] = {0, s / 2};
  OF_UNROLL
  for (int k = 2; k < 9; ++k)
    weights[k] =
        weights[k - 1] * (s + (2 * k - 3)) * (s + (2 * k - 2)) * (1.0 / ((2 * k - 1) * 2 * k));
  const auto weight = [&](int k) { return weights[k]; };
  double sum = 0;
  if (last != 0)
    sum = last * (far / (s - 1) + 0.5 + far * bernoulli_series(1 / (far * far), weight));
  for (int k = kStirlingShift<Result> - 1; k >= 0; --k) sum += inverse_power<Result>(q + k, s);
  return sum;
}

// Hurwitz's. For q < 0 the terms of negative numbers are a difference of two more such sums, which
// may cancel.
template <class Result>
OF_SCALAR_MATH double hurwitz_zeta(double s, double q) {
  if (s == 1) return infinity<double>();
  if (s < 1) return not_a_number<double>();
  if (!(q <= 0)) return zeta_of_positive<Result>(s, q);
  const double fraction = q - floor(q);
  if (q == floor(q)) return infinity<double>();
  if (s != floor(s)) return not_a_number<double>();
  const double sign = fmod(s, 2.0) == 0 ? 1 : -1;
  return zeta_of_positive<double>(s, fraction) + sign * zeta_of_positive<double>(s, 1 - fraction) -
         sign * zeta_of_positive<double>(s, 1 - q);
}

// For a whole order of 1 or more. A factorial past this one is infinite.
template <class Result>
OF_SCALAR_MATH double digamma_derivative(double x, double order) {
  constexpr int kLastFactorial = 171;
  double factor = 1;
  for (int k = 2; k <= order && k <= kLastFactorial; ++k) factor *= -k;
  return factor * hurwitz_zeta<Result>(order + 1, x);
}

// The modified Bessel function I of order 0 or 1, if kScaled divided by exp(|x|): its power series,
// and further out the asymptotic one.
template <int kOrder, bool kScaled, class T>
OF_MATH T bessel_i(T x) {
  constexpr T kSplit = sizeof(T) == 4 ? 9 : 20;
  const T size = fabs(x);
  const T quarter_square = size * size / 4;
  T small = 1;
  OF_UNROLL
  for (int k = sizeof(T) == 4 ? 17 : 39; k > 0; --k)
    small = T(1) + quarter_square * T(1.0 / (k * (k + kOrder))) * small;
  small *= kOrder == 0 ? T(1) : x / 2;
  const T scale = exp(kScaled ? -size : size);
  if (kScaled) small *= scale;
#ifdef __CUDACC_RTC__
  // A warp can skip what none of its threads needs.
  if (size <= kSplit) return small;
#endif
  const T inverse = T(1) / size;
  T large = 1;
  OF_UNROLL
  for (int k = sizeof(T) == 4 ? 12 : 23; k > 0; --k)
    large = T(1) + inverse * T(((2 * k - 1) * (2 * k - 1) - 4 * kOrder) / (8.0 * k)) * large;
  large *= sqrt(inverse * T(1 / kTwoPi)) * (kOrder == 0 ? T(1) : sign_of(x));
  return size <= kSplit ? small : (kScaled ? large : large * scale);
}

#ifndef __CUDACC_RTC__
// The Bessel function of the first or the second kind, for floats and in a form that vectorises. Up
// to 9 it is the power series, whose terms cancel and so are doubles, and from there Hankel's.
template <int kOrder, bool kSecondKind>
OF_MATH float cylinder_series(float x) {
  constexpr double kEuler = 0.57721566490153286061;
  const float size = fabs(x);
  const double square = double(size) * size;
  double term = kOrder == 0 ? 1 : size / 2.0;
  double first = term;
  double harmonic = 0;
  double weighted = kOrder * term;
  OF_UNROLL
  for (int k = 1; k < 20; ++k) {
    term *= square * (-0.25 / (k * (k + kOrder)));
    harmonic += 2.0 / k;
    first += term;
    weighted += term * (harmonic + kOrder / (k + 1.0));
  }
  const double pole = kOrder == 0 ? 0 : 1.0 / size;
  const double near =
      kSecondKind ? ((log(size / 2.0) + kEuler) * first - pole - weighted / 2) * (2 / kPi) : first;

  const float inverse = 1 / size;
  float sums[2] = {1, 0};
  float part = 1;
  OF_UNROLL
  for (int k = 1; k < 13; ++k) {
    part *= inverse * float((4 * kOrder - (2 * k - 1) * (2 * k - 1)) / (8.0 * k));
    sums[k % 2] += k % 4 < 2 ? part : -part;
  }
  // The order and the kind each put the phase back by a quarter of a turn.
  const float ahead = cos(size) + sin(size);
  const float behind = sin(size) - cos(size);
  const float phases[] = {ahead, behind, -ahead, -behind};
  const float wave =
      sums[0] * phases[kOrder + kSecondKind] - sums[1] * phases[kOrder + kSecondKind + 1];
  const float far = wave * sqrt(inverse * float(1 / kPi));

  const float value = size <= 9 ? float(near) : (inverse == 0 ? 0 : far);
  if (!kSecondKind) return kOrder == 0 ? value : value * copysign(1.0F, x);
  return x == 0 ? -infinity<float>() : (x < 0 ? not_a_number<float>() : value);
}
#endif

template <int kOrder, bool kSecondKind, class T>
OF_MATH T cylinder_function(T x) {
#ifndef __CUDACC_RTC__
  if constexpr (sizeof(T) == 4) return cylinder_series<kOrder, kSecondKind>(x);
#endif
  const double wide = x;
  if (kSecondKind) return T(kOrder == 0 ? y0(wide) : y1(wide));
  return T(kOrder == 0 ? j0(wide) : j1(wide));
}

// exp(x) times the modified Bessel function K: the integral over t > 0 of
// exp(-x (cosh t - 1)) cosh(order t), for which the trapezoid rule converges exponentially.
template <class T>
OF_SCALAR_MATH T bessel_k_times_exp(T x, T order) {
  if (!(x > 0)) return x == 0 ? infinity<T>() : not_a_number<T>();
  if (!is_finite(x)) return 0;
  const T step = smaller(T(0.22), T(0.6) / sqrt(x));
  const T half_growth = expm1(step / 2);
  const T order_growth = exp(order * step);
  T sum = 0.5;
  T half = 0;    // exp(t / 2) - 1
  T rising = 1;  // exp(order t)
  for (T term = 1; term > sum * 1e-17;) {
    half += (half + 1) * half_growth;
    rising *= order_growth;
    const T twice_sinh = half + half / (half + 1);
    term = exp(-x * twice_sinh * twice_sinh / 2) * (rising + 1 / rising) / 2;
    sum += term;
  }
  return sum * step;
}

// Airy's Ai: through K on the right, by its power series in the middle, and on the left by the
// asymptotic series of its amplitude and phase.
template <class T>
OF_SCALAR_MATH T airy(T x) {
  if (!is_finite(x)) return not_a_number<T>();
  const T phase = fabs(x) * sqrt(fabs(x)) * 2 / 3;
  if (x > 1) return sqrt(x / 3) / kPi * exp(-phase) * bessel_k_times_exp(phase, T(1) / 3);
  if (x > -7) {
    T even = 0.35502805388781723926;
    T odd = -0.25881940379280679840 * x;
    T sum = 0;
    for (int k = 3; k < 110 && fabs(even) + fabs(odd) > 1e-18; k += 3) {
      sum += even + odd;
      even *= x * x * x / (k * (k - 1));
      odd *= x * x * x / (k * (k + 1));
    }
    return sum;
  }
  T sums[2] = {0, 0};
  T term = 1;
  for (int k = 1; k < 25; ++k) {
    sums[(k - 1) % 2] += (k - 1) % 4 < 2 ? term : -term;
    term *= (6 * k - 5) * (6 * k - 1) / (72 * k * phase);
  }
  return (cos(phase - kPi / 4) * sums[0] + sin(phase - kPi / 4) * sums[1]) / sqrt(kPi * sqrt(-x));
}

// In the order of `family` in oneflow/special.py.
enum Polynomials : int {
  kChebyshevT,
  kChebyshevU,
  kChebyshevV,
  kChebyshevW,
  kHermiteH,
  kHermiteHe,
  kLaguerre,
  kLegendre,
};

template <class T>
OF_MATH T chebyshev_by_angle(T x, T degree, int family) {
  const T angle = acos(x);
  if (family == kChebyshevT) return cos(degree * angle);
  if (family == kChebyshevU) return sin((degree + 1) * angle) / sin(angle);
  const T turned = (degree + 0.5) * angle;
  return family == kChebyshevV ? cos(turned) / cos(angle / 2) : sin(turned) / sin(angle / 2);
}

// By the family's recurrence. The degree is truncated, and a negative one gives 0.
template <class T>
OF_SCALAR_MATH T orthogonal_polynomial(T x, T given_degree, int family) {
  const T degree = trunc(given_degree);
  if (!(degree >= 0 && degree < 9e18)) return 0;
  if (family <= kChebyshevW && degree > 16 && fabs(x) < 1)
    return chebyshev_by_angle(x, degree, family);
  // What the Chebyshev polynomials of degree -1 would be.
  T before = family == kChebyshevT ? x : T(family == kChebyshevV) - T(family == kChebyshevW);
  T value = 1;
  for (long long count = 0; count < (long long)degree && !is_nan(value); ++count) {
    const T k = T(count);
    T next = 2 * x * value - before;
    if (family == kHermiteH) next = 2 * (x * value - k * before);
    if (family == kHermiteHe) next = x * value - k * before;
    if (family == kLaguerre) next = ((2 * k + 1 - x) * value - k * before) / (k + 1);
    if (family == kLegendre) next = ((2 * k + 1) * x * value - k * before) / (k + 1);
    before = value;
    value = next;
  }
  return value;
}

}  // namespace oneflow::math

#undef OF_DOUBLE
#undef OF_UNROLL
