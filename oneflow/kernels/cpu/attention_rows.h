#pragma once

// What attention does to one row of a tile of scores between its matrix products. T is float or
// double. The functions that take no mask or flags run over whole vectors: a row is padded with
// -inf to a multiple of kRowUnit.

#include <cstdint>

namespace oneflow::kernels::cpu {

inline constexpr int64_t kRowUnit = 16;

template <class T>
struct AttentionRows {
  static void hide(T* scores, const bool* seen, int64_t count);
  static void add(T* scores, const T* bias, int64_t count);
  // It passes over NaN.
  static T largest(const T* scores, int64_t count);
  // Sets each score to exp(score - peak - log_sum), which is at most about 1. Returns their sum.
  static T exponentiate(T* scores, int64_t count, T peak, T log_sum);
  // Multiplies by `scale` where `kept`, and elsewhere by 0.
  static void drop(T* values, const bool* kept, int64_t count, T scale);
  // Turns the gradients of the weights into those of the scores.
  static void through_softmax(T* grads, const T* weights, int64_t count, T weighted_mean);
  static void scale(T* values, int64_t count, T factor);
  static T dot(const T* a, const T* b, int64_t count);
};

}  // namespace oneflow::kernels::cpu
