#include "oneflow/kernels/cpu/attention_rows.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "oneflow/kernels/cpu/exponentials.h"
#include "oneflow/kernels/cpu/simd.h"

namespace oneflow::kernels::cpu {
namespace {

template <class T>
constexpr T kHidden = -std::numeric_limits<T>::infinity();

// exp(x) to 2 units in the last place, for x below 88. It is inlined, unlike libmvec's, and is 0
// below -80, so that the products that follow meet no subnormals.
OF_INLINE float exp_of_score(float x) {
  // Adding this leaves the nearest whole number in the lowest bits.
  constexpr float kRounder = 0x1.8p23F;
  const float shifted = x * 1.44269504F + kRounder;
  const float doublings = shifted - kRounder;
  // The first part of log(2) is so short that its product is exact.
  const float rest = x - doublings * 0.693359375F + doublings * 2.12194440e-4F;
  const float square = rest * rest;
  const float tail =
      (1.0F / 24 + rest * (1.0F / 120)) + square * (1.0F / 720 + rest * (1.0F / 5040));
  const float series = 1 + (rest + square * ((0.5F + rest * (1.0F / 6)) + square * tail));
  const auto power = std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
  const uint32_t unless_tiny = x < -80 ? 0 : ~0U;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(series * power) & unless_tiny);
}

template <class T>
OF_VECTORISED void hide_unseen(T* __restrict scores, const uint8_t* __restrict seen,
                               int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T score = scores[i];
    scores[i] = seen[i] != 0 ? score : kHidden<T>;
  }
}

template <class T>
OF_VECTORISED void add_bias(T* __restrict scores, const T* __restrict bias, int64_t count) {
  for (int64_t i = 0; i < count; ++i) scores[i] += bias[i];
}

template <class T>
OF_VECTORISED T find_largest(const T* scores, int64_t count) {
  T lanes[kRowUnit];
  std::fill_n(lanes, kRowUnit, kHidden<T>);
  for (const T* part = scores; part < scores + count; part += kRowUnit) {
#pragma omp simd
    for (int64_t i = 0; i < kRowUnit; ++i) lanes[i] = part[i] > lanes[i] ? part[i] : lanes[i];
  }
  for (int64_t half = kRowUnit / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) lanes[i] = std::max(lanes[i], lanes[i + half]);
  }
  return lanes[0];
}

template <class T>
OF_VECTORISED T to_weights(T* scores, int64_t count, T peak, T log_sum) {
  const int64_t padded = ceil_div(count, kRowUnit) * kRowUnit;
  if constexpr (std::is_same_v<T, float>) {
    for (int64_t i = 0; i < padded; ++i) scores[i] = exp_of_score(scores[i] - peak - log_sum);
  } else {
    for (int64_t i = 0; i < padded; ++i) scores[i] = scores[i] - peak - log_sum;
    exponentiate(scores, scores, padded);
  }
  T sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < padded; ++i) sum += scores[i];
  return sum;
}

template <class T>
OF_VECTORISED void drop_values(T* __restrict values, const uint8_t* __restrict kept, int64_t count,
                               T scale) {
  for (int64_t i = 0; i < count; ++i) values[i] *= static_cast<T>(kept[i]) * scale;
}

template <class T>
OF_VECTORISED void to_score_grads(T* __restrict grads, const T* __restrict weights, int64_t count,
                                  T weighted_mean) {
  for (int64_t i = 0; i < count; ++i) grads[i] = weights[i] * (grads[i] - weighted_mean);
}

template <class T>
OF_VECTORISED void multiply(T* values, int64_t count, T factor) {
  for (int64_t i = 0; i < count; ++i) values[i] *= factor;
}

template <class T>
OF_VECTORISED T inner_product(const T* a, const T* b, int64_t count) {
  T sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

// Loops over bools do not vectorise.
const uint8_t* as_bytes(const bool* flags) { return reinterpret_cast<const uint8_t*>(flags); }

}  // namespace

template <class T>
void AttentionRows<T>::hide(T* scores, const bool* seen, int64_t count) {
  hide_unseen(scores, as_bytes(seen), count);
}

template <class T>
void AttentionRows<T>::add(T* scores, const T* bias, int64_t count) {
  add_bias(scores, bias, count);
}

template <class T>
T AttentionRows<T>::largest(const T* scores, int64_t count) {
  return find_largest(scores, count);
}

template <class T>
T AttentionRows<T>::exponentiate(T* scores, int64_t count, T peak, T log_sum) {
  return to_weights(scores, count, peak, log_sum);
}

template <class T>
void AttentionRows<T>::drop(T* values, const bool* kept, int64_t count, T scale) {
  drop_values(values, as_bytes(kept), count, scale);
}

template <class T>
void AttentionRows<T>::through_softmax(T* grads, const T* weights, int64_t count, T weighted_mean) {
  to_score_grads(grads, weights, count, weighted_mean);
}

template <class T>
void AttentionRows<T>::scale(T* values, int64_t count, T factor) {
  multiply(values, count, factor);
}

template <class T>
T AttentionRows<T>::dot(const T* a, const T* b, int64_t count) {
  return inner_product(a, b, count);
}

template struct AttentionRows<float>;
template struct AttentionRows<double>;

}  // namespace oneflow::kernels::cpu
