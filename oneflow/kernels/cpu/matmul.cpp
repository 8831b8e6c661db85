#include "oneflow/kernels/matmul.h"

#include <algorithm>
#include <cstring>

#include "oneflow/kernels/cpu/copy.h"
#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/gemm.h"
#include "oneflow/kernels/cpu/matmul_bfloat16.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/simd.h"
#include "oneflow/kernels/cpu/tile.h"

namespace oneflow::kernels::cpu {
namespace {

template <class T>
Matrix<T> matrix_of(const vm::Operand& operand, int64_t index) {
  const Dims& strides = operand.strides;
  return {operand.as<T>() + index * strides[0], strides[1], strides[2]};
}

// A general product would first copy both vectors.
template <class T>
OF_VECTORISED Accumulator<T> dot(const T* a, const T* b, int64_t count) {
  constexpr int64_t kPiece = 2048;
  Accumulator<T> total = 0;
  for (int64_t first = 0; first < count; first += kPiece) {
    total += fold<ReduceOp::kSum, T>(std::min(kPiece, count - first),
                                     [&](int64_t i) { return a[first + i] * b[first + i]; });
  }
  return total;
}

// A product of depth 1, which a general one would write several times over.
template <class T>
OF_VECTORISED void outer(T* c, Matrix<T> a, Matrix<T> b, GemmSize size) {
  const auto scale = [](T* line, T factor, const T* from, int64_t step, int64_t count)
                         OF_INLINE_LAMBDA {
                           // As in a sum, -0 becomes 0.
                           for (int64_t i = 0; i < count; ++i)
                             line[i] = factor * from[i * step] + 0;
                         };
  if (size.n == 1) return scale(c, *b.data, a.data, a.row_stride, size.m);
  for (int64_t row = 0; row < size.m; ++row)
    scale(c + row * size.n, a.at(row, 0), b.data, b.column_stride, size.n);
}

constexpr int64_t kTinySide = 16;

// For a batch of matrices that are too small to repay a library's set-up.
OF_VECTORISED void tiny_product(float* c, Matrix<float> a, Matrix<float> b, GemmSize size) {
  using Half [[gnu::vector_size(kTinySide / 2 * sizeof(float))]] = float;
  constexpr int64_t kRows = 4;
  Half panel[kTinySide][2];
  for (int64_t step = 0; step < size.k; ++step) {
    float row[kTinySide] = {};
    for (int64_t j = 0; j < size.n; ++j) row[j] = b.at(step, j);
    std::memcpy(panel[step], row, sizeof(row));
  }
  for (int64_t first = 0; first < size.m; first += kRows) {
    Half sums[kRows][2] = {};
    for (int64_t step = 0; step < size.k; ++step) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kRows; ++i) {
        const float factor = a.at(std::min(first + i, size.m - 1), step);
        sums[i][0] += factor * panel[step][0];
        sums[i][1] += factor * panel[step][1];
      }
    }
    float rows[kRows][kTinySide];
    std::memcpy(rows, sums, sizeof(rows));
    for (int64_t i = 0; i < std::min(kRows, size.m - first); ++i) {
      for (int64_t j = 0; j < size.n; ++j) c[(first + i) * size.n + j] = rows[i][j];
    }
  }
}

// The output and the factors have a compute type. The addend, which may be absent, has any.
void multiply(const vm::Operand& output, const vm::Operand& a, const vm::Operand& b,
              const vm::Operand& addend, const MatmulAttrs& attrs) {
  const int64_t batch = output.shape[0];
  const GemmSize size{output.shape[1], output.shape[2], a.shape[2]};
  const bool adds = addend.present() && attrs.beta != 0;
  if (adds && addend.data != output.data) copy(output, addend);
  // Threads take whole matrices when those share out evenly enough or are too small to split.
  constexpr int64_t kSmallProduct = int64_t{1} << 18;
  const int64_t product = size.m * size.n * size.k;
  const int64_t threads = thread_count();
  const bool by_matrix = batch % threads == 0 || batch >= 4 * threads || product < kSmallProduct;
  const bool is_plain = !adds && attrs.alpha == 1;
  const bool is_dot =
      is_plain && size.m == 1 && size.n == 1 && a.strides[2] == 1 && b.strides[1] == 1;
  // One large matrix is left to the threads of the general product.
  const bool is_outer = is_plain && size.k == 1 && (by_matrix || std::min(size.m, size.n) == 1);
  const bool is_tiny = is_plain && batch >= 64 && std::max({size.m, size.n, size.k}) <= kTinySide;
  visit_compute_type(output.dtype, [&]<class T>(T) {
    parallel_for(batch, by_matrix ? batch * product : 0, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Matrix<T> c{output.as<T>() + i * size.m * size.n, size.n, 1};
        if (is_dot) {
          *c.data = static_cast<T>(dot(matrix_of<T>(a, i).data, matrix_of<T>(b, i).data, size.k));
        } else if (is_outer) {
          outer(c.data, matrix_of<T>(a, i), matrix_of<T>(b, i), size);
        } else if constexpr (std::is_same_v<T, float>) {
          if (is_tiny) {
            tiny_product(c.data, matrix_of<T>(a, i), matrix_of<T>(b, i), size);
            continue;
          }
          scaled_gemm(c, matrix_of<T>(a, i), matrix_of<T>(b, i), size, attrs.alpha,
                      adds ? attrs.beta : 0);
        } else {
          gemm(c, matrix_of<T>(a, i), matrix_of<T>(b, i), size, adds);
        }
      }
    });
  });
}

// At most `most` elements along each axis, from `first` on.
vm::Operand part_of(vm::Operand operand, const Dims& first, const Dims& most) {
  for (int axis = 0; axis < operand.rank(); ++axis) {
    operand.data = element_at(operand.data, operand.dtype, first[axis] * operand.strides[axis]);
    operand.shape[axis] = std::min(most[axis], operand.shape[axis] - first[axis]);
  }
  return operand;
}

// Holds one part of a 16-bit operand after another in float32.
class WideBuffer {
 public:
  WideBuffer(vm::KernelContext& ctx, int64_t count) : data_(scratch_array<float>(ctx, count)) {}

  // Uninitialised and dense, with the same orientation.
  vm::Operand like(vm::Operand part) const {
    const int64_t rows = part.shape[1];
    const int64_t columns = part.shape[2];
    const int64_t batch_stride = part.shape[0] == 1 ? 0 : rows * columns;
    part.strides =
        part.strides[2] == 1 ? Dims{batch_stride, columns, 1} : Dims{batch_stride, 1, rows};
    part.dtype = DType::kFloat32;
    part.data = data_;
    return part;
  }

  // A matrix that the whole batch shares is widened once.
  vm::Operand widen(vm::Operand part) {
    if (part.strides[0] == 0) part.shape[0] = 1;
    vm::Operand wide = like(part);
    if (part.data != held_.data || part.shape != held_.shape) copy(wide, part);
    held_ = part;
    return wide;
  }

 private:
  float* data_;
  vm::Operand held_;
};

// In parts of about 1M elements, but not so narrow that the product slows down.
void multiply_in_float32(vm::KernelContext& ctx, const vm::Operand& addend) {
  constexpr int64_t kPart = int64_t{1} << 20;
  constexpr int64_t kNarrowest = 512;
  const vm::Operand& output = ctx.operands[0];
  const vm::Operand& a = ctx.operands[1];
  const vm::Operand& b = ctx.operands[2];
  const Dims& shape = output.shape;
  const int64_t depth = std::min(a.shape[2], kPart / kNarrowest);
  const int64_t columns =
      std::min(shape[2], std::clamp(kPart / depth, kNarrowest, kPart / kNarrowest));
  const int64_t rows = std::min(shape[1], std::max(kPart / std::max(depth, columns), kNarrowest));
  const int64_t largest = std::max({rows * depth, depth * columns, rows * columns});
  const int64_t batch = std::clamp<int64_t>(kPart / largest, 1, shape[0]);
  WideBuffer of_a(ctx, (a.strides[0] == 0 ? 1 : batch) * rows * depth);
  WideBuffer of_b(ctx, (b.strides[0] == 0 ? 1 : batch) * depth * columns);
  const WideBuffer of_output(ctx, batch * rows * columns);
  const Dims most{batch, rows, columns};
  for (int64_t matrix = 0; matrix < shape[0]; matrix += batch) {
    for (int64_t column = 0; column < shape[2]; column += columns) {
      for (int64_t row = 0; row < shape[1]; row += rows) {
        const vm::Operand part = part_of(output, {matrix, row, column}, most);
        const vm::Operand wide = of_output.like(part);
        vm::Operand so_far = part_of(addend, {matrix, row, column}, most);
        auto attrs = ctx.attrs<MatmulAttrs>();
        for (int64_t step = 0; step < a.shape[2]; step += depth) {
          multiply(wide, of_a.widen(part_of(a, {matrix, row, step}, {batch, rows, depth})),
                   of_b.widen(part_of(b, {matrix, step, column}, {batch, depth, columns})), so_far,
                   attrs);
          so_far = wide;
          attrs.beta = 1;
        }
        copy(part, wide);
      }
    }
  }
}

void matmul(vm::KernelContext& ctx) {
  if (multiply_in_bfloat16(ctx)) return;
  const vm::Operand& output = ctx.operands[0];
  vm::Operand addend = ctx.operands.size() > 3 ? ctx.operands[3] : vm::Operand{};
  if (addend.rank() == 1) {
    addend.shape = output.shape;
    addend.strides = {0, 0, 1};
  }
  if (is_16bit_float(ctx.operands[1].dtype)) return multiply_in_float32(ctx, addend);
  multiply(output, ctx.operands[1], ctx.operands[2], addend, ctx.attrs<MatmulAttrs>());
}

const vm::KernelRegistration kRegistration{DeviceType::kCpu, kMatmul, matmul};

}  // namespace
}  // namespace oneflow::kernels::cpu
