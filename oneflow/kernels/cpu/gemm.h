#pragma once

#include <cstdint>

namespace oneflow::kernels::cpu {

template <class T>
struct Matrix {
  T* data;
  int64_t row_stride;
  int64_t column_stride;

  T& at(int64_t row, int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  Matrix from(int64_t row, int64_t column) const {
    return {&at(row, column), row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

struct GemmSize {
  int64_t m;
  int64_t n;
  int64_t k;
};

// Sets c [m, n] to a [m, k] times b [k, n], or adds that product to it. T is double or int64_t,
// which oneDNN lacks, and the strides are arbitrary. It uses threads, unless called on one of them.
template <class T>
void gemm(Matrix<T> c, Matrix<T> a, Matrix<T> b, GemmSize size, bool accumulate);
// The same through oneDNN, with factors for the product and for what c held. With a `beta` of 0, c
// is not read. The rows of c are consecutive, and so are the rows or the columns of a and of b.
void scaled_gemm(Matrix<float> c, Matrix<float> a, Matrix<float> b, GemmSize size, float alpha,
                 float beta);
inline void gemm(Matrix<float> c, Matrix<float> a, Matrix<float> b, GemmSize size,
                 bool accumulate) {
  scaled_gemm(c, a, b, size, 1, accumulate ? 1 : 0);
}

}  // namespace oneflow::kernels::cpu
