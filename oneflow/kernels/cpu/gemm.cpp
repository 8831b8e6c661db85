// Each task owns a block of c. It copies panels of a and b into the order in which the innermost
// loop reads them, and that loop keeps a patch of c in registers.

#include "oneflow/kernels/cpu/gemm.h"

#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <cstring>

#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/simd.h"

namespace oneflow::kernels::cpu {
namespace {

// A patch is two vectors wide, and so takes 12 of AVX2's 16 registers.
constexpr int64_t kPatchRows = 6;
constexpr int64_t kNarrowPatch = 8;
constexpr int64_t kWidePatch = 16;
// The packed part of a (144 KiB) stays in the L2 cache, and one panel of b (24 KiB) in L1.
constexpr int64_t kBlockRows = 96;
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kBlockDepth = 192;

// Packs up to kWidth rows, column after column, with zeros for the missing ones.
template <int64_t kWidth, class T>
OF_INLINE void pack_panel(T* panel, Matrix<T> source, int64_t rows, int64_t depth) {
  for (int64_t step = 0; step < depth; ++step, panel += kWidth) {
    if (rows >= kWidth) {
      for (int64_t i = 0; i < kWidth; ++i) panel[i] = source.at(i, step);
    } else {
      for (int64_t i = 0; i < kWidth; ++i) panel[i] = i < rows ? source.at(i, step) : 0;
    }
  }
}

template <int64_t kPatchColumns, class T>
OF_INLINE void multiply_panels(T* patch, const T* a, const T* b, int64_t depth) {
  using Vector [[gnu::vector_size(kPatchColumns / 2 * sizeof(T))]] = T;
  Vector sums[kPatchRows][2] = {};
  for (int64_t step = 0; step < depth; ++step, a += kPatchRows, b += kPatchColumns) {
    Vector left;
    Vector right;
    std::memcpy(&left, b, sizeof(Vector));
    std::memcpy(&right, b + kPatchColumns / 2, sizeof(Vector));
#pragma GCC unroll 6
    for (int64_t row = 0; row < kPatchRows; ++row) {
      sums[row][0] += a[row] * left;
      sums[row][1] += a[row] * right;
    }
  }
  std::memcpy(patch, sums, sizeof(sums));
}

template <int64_t kPatchColumns, class T>
OF_INLINE void multiply_block(Matrix<T> c, Matrix<T> a, Matrix<T> b, GemmSize size,
                              bool accumulate) {
  alignas(64) T a_panels[kBlockRows * kBlockDepth];
  alignas(64) T b_panel[kPatchColumns * kBlockDepth];
  alignas(64) T patch[kPatchRows * kPatchColumns];
  for (int64_t done = 0; done < size.k; done += kBlockDepth, accumulate = true) {
    const int64_t depth = std::min(kBlockDepth, size.k - done);
    for (int64_t row = 0; row < size.m; row += kPatchRows) {
      pack_panel<kPatchRows>(a_panels + row * depth, a.from(row, done), size.m - row, depth);
    }
    for (int64_t column = 0; column < size.n; column += kPatchColumns) {
      const int64_t columns = std::min(kPatchColumns, size.n - column);
      pack_panel<kPatchColumns>(b_panel, b.from(done, column).transposed(), columns, depth);
      for (int64_t row = 0; row < size.m; row += kPatchRows) {
        multiply_panels<kPatchColumns>(patch, a_panels + row * depth, b_panel, depth);
        for (int64_t i = 0; i < std::min(kPatchRows, size.m - row); ++i) {
          for (int64_t j = 0; j < columns; ++j) {
            T& element = c.at(row + i, column + j);
            element = (accumulate ? element : 0) + patch[i * kPatchColumns + j];
          }
        }
      }
    }
  }
}

template <class T>
OF_VECTORISED void multiply_narrow(Matrix<T> c, Matrix<T> a, Matrix<T> b, GemmSize size,
                                   bool accumulate) {
  multiply_block<kNarrowPatch>(c, a, b, size, accumulate);
}

template <class T>
OF_AVX512 void multiply_wide(Matrix<T> c, Matrix<T> a, Matrix<T> b, GemmSize size,
                             bool accumulate) {
  multiply_block<kWidePatch>(c, a, b, size, accumulate);
}

}  // namespace

template <class T>
void gemm(Matrix<T> c, Matrix<T> a, Matrix<T> b, GemmSize size, bool accumulate) {
  const auto multiply = has_avx512() ? &multiply_wide<T> : &multiply_narrow<T>;
  const int64_t across = ceil_div(size.n, kBlockColumns);
  const int64_t blocks = ceil_div(size.m, kBlockRows) * across;
  parallel_for(blocks, size.m * size.n * size.k, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t row = block / across * kBlockRows;
      const int64_t column = block % across * kBlockColumns;
      const GemmSize part{std::min(kBlockRows, size.m - row),
                          std::min(kBlockColumns, size.n - column), size.k};
      multiply(c.from(row, column), a.from(row, 0), b.from(0, column), part, accumulate);
    }
  });
}

template void gemm(Matrix<double>, Matrix<double>, Matrix<double>, GemmSize, bool);
template void gemm(Matrix<int64_t>, Matrix<int64_t>, Matrix<int64_t>, GemmSize, bool);

// Unlike oneDNN's matmul primitive, its sgemm generates no code for each new shape.
void scaled_gemm(Matrix<float> c, Matrix<float> a, Matrix<float> b, GemmSize size, float alpha,
                 float beta) {
  const bool a_by_rows = a.column_stride == 1 && a.row_stride >= size.k;
  const bool b_by_rows = b.column_stride == 1 && b.row_stride >= size.n;
  const dnnl_status_t status =
      dnnl_sgemm(a_by_rows ? 'N' : 'T', b_by_rows ? 'N' : 'T', size.m, size.n, size.k, alpha,
                 a.data, a_by_rows ? a.row_stride : a.column_stride, b.data,
                 b_by_rows ? b.row_stride : b.column_stride, beta, c.data, c.row_stride);
  OF_CHECK_AS(kOutOfMemory, status != dnnl_out_of_memory, "oneDNN ran out of memory");
  OF_CHECK(status == dnnl_success, "oneDNN's sgemm failed with status ", static_cast<int>(status));
}

}  // namespace oneflow::kernels::cpu
