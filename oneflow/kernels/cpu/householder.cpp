// The QR decomposition by reflections. A panel of columns is done one at a time, and its
// reflections then act on the rest together, as I - V T V' (Schreiber and Van Loan, 1989).

#include <algorithm>
#include <cmath>
#include <vector>

#include "oneflow/kernels/cpu/gemm.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/simd.h"
#include "oneflow/kernels/linalg.h"

namespace oneflow::kernels::cpu {
namespace {

constexpr int64_t kPanel = 32;

// Turns a column into its one element that is left, and the rest of the reflection's vector, whose
// first is 1. Returns the scale.
template <class T>
OF_VECTORISED T make_reflection(T* column, int64_t length) {
  double largest = 0;
  for (int64_t i = 1; i < length; ++i) {
    if (!(std::fabs(column[i]) <= largest)) largest = std::fabs(column[i]);
    if (std::isnan(largest)) break;
  }
  if (largest == 0) return 0;
  double squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int64_t i = 1; i < length; ++i) squares += (column[i] / largest) * (column[i] / largest);
  const double first = column[0];
  const double left = -std::copysign(std::hypot(first, largest * std::sqrt(squares)), first);
  for (int64_t i = 1; i < length; ++i) column[i] = static_cast<T>(column[i] / (first - left));
  column[0] = static_cast<T>(left);
  return static_cast<T>((left - first) / left);
}

// The reflection in column k acts on the later columns, up to `end`.
template <class T>
OF_VECTORISED void reflect_columns(Matrix<T> a, int64_t rows, int64_t k, int64_t end, T scale) {
  const T* vector = &a.at(k, k);
  for (int64_t j = k + 1; j < end && scale != 0; ++j) {
    T* column = &a.at(k, j);
    T along = 0;
#pragma omp simd reduction(+ : along)
    for (int64_t i = 1; i < rows - k; ++i) along += vector[i] * column[i];
    along = (along + column[0]) * scale;
    column[0] -= along;
#pragma omp simd
    for (int64_t i = 1; i < rows - k; ++i) column[i] -= along * vector[i];
  }
}

// The reflections of the first `count` columns act on the `width` after them: in their own order
// for the factorisation, and otherwise in the reverse one.
template <class T>
void reflect_together(Matrix<T> a, const T* scales, int64_t rows, int64_t count, int64_t width,
                      bool factorises) {
  if (width == 0) return;
  std::vector<T> memory(count * (rows + count + width));
  const Matrix<T> vectors{memory.data(), 1, rows};
  const Matrix<T> overlaps{vectors.data + count * rows, count, 1};
  const Matrix<T> shares{overlaps.data + count * count, width, 1};
  for (int64_t k = 0; k < count; ++k) {
    vectors.at(k, k) = 1;
    std::copy(&a.at(k, k) + 1, &a.at(rows, k), &vectors.at(k, k) + 1);
  }
  const Matrix<T> rest = a.from(0, count);
  gemm(overlaps, vectors.transposed(), vectors, {count, count, rows}, false);
  gemm(shares, vectors.transposed(), rest, {count, width, rows}, false);
  // Substitution stands for the product with T. Each row becomes what its vector adds.
  for (int64_t step = 0; step < count; ++step) {
    const int64_t k = factorises ? step : count - 1 - step;
    T* own = &shares.at(k, 0);
    for (int64_t other = factorises ? 0 : k + 1; other < (factorises ? k : count); ++other) {
#pragma omp simd
      for (int64_t j = 0; j < width; ++j) own[j] += overlaps.at(k, other) * shares.at(other, j);
    }
    for (int64_t j = 0; j < width; ++j) own[j] *= -scales[k];
  }
  gemm(rest.transposed(), shares.transposed(), vectors.transposed(), {width, rows, count}, true);
}

template <class T>
void factorise(Matrix<T> a, T* scales, int64_t rows, int64_t columns, int64_t steps) {
  for (int64_t first = 0; first < steps; first += kPanel) {
    const int64_t last = std::min(first + kPanel, steps);
    for (int64_t k = first; k < last; ++k) {
      scales[k] = make_reflection(&a.at(k, k), rows - k);
      reflect_columns(a, rows, k, last, scales[k]);
    }
    reflect_together(a.from(first, first), scales + first, rows - first, last - first,
                     columns - last, true);
  }
}

// From the last reflection on, each acts on what the later ones have made of the identity.
template <class T>
void expand(Matrix<T> a, const T* scales, int64_t rows, int64_t columns, int64_t steps) {
  for (int64_t j = steps; j < columns; ++j) {
    std::fill_n(&a.at(0, j), rows, T{0});
    a.at(j, j) = 1;
  }
  for (int64_t first = (steps - 1) / kPanel * kPanel; first >= 0; first -= kPanel) {
    const int64_t last = std::min(first + kPanel, steps);
    reflect_together(a.from(first, first), scales + first, rows - first, last - first,
                     columns - last, false);
    for (int64_t k = last - 1; k >= first; --k) {
      reflect_columns(a, rows, k, last, scales[k]);
      std::fill_n(&a.at(0, k), k, T{0});
      a.at(k, k) = 1 - scales[k];
      for (int64_t i = k + 1; i < rows; ++i) a.at(i, k) *= -scales[k];
    }
  }
}

template <bool kFactorises>
void for_each_matrix(vm::KernelContext& ctx) {
  const vm::Operand& matrices = ctx.operands[0];
  const int64_t columns = matrices.shape[1];
  const int64_t rows = matrices.shape[2];
  const int64_t steps = ctx.operands[1].shape[1];
  visit_float_type(matrices.dtype, [&]<class T>(T) {
    parallel_for(matrices.shape[0], matrices.numel() * 8, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Matrix<T> a{matrices.as<T>() + i * rows * columns, 1, rows};
        T* scales = ctx.operands[1].as<T>() + i * steps;
        kFactorises ? factorise(a, scales, rows, columns, steps)
                    : expand(a, scales, rows, columns, steps);
      }
    });
  });
}

const vm::KernelRegistration kFactorise{DeviceType::kCpu, kReflect, for_each_matrix<true>};
const vm::KernelRegistration kExpand{DeviceType::kCpu, kExpandReflections, for_each_matrix<false>};

}  // namespace
}  // namespace oneflow::kernels::cpu
