#include "oneflow/kernels/matmul.h"

#include <oneapi/dnnl/dnnl.h>

#include "oneflow/kernels/cpu/copy.h"
#include "oneflow/kernels/cpu/gemm.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/simd.h"

namespace oneflow::kernels::cpu {
namespace {

template <class T>
void multiply(Matrix<T> c, Matrix<T> a, Matrix<T> b, GemmSize size, bool accumulate) {
  gemm(c, a, b, size, accumulate);
}

// Unlike oneDNN's matmul primitive, its sgemm generates no code for each new shape.
template <>
void multiply(Matrix<float> c, Matrix<float> a, Matrix<float> b, GemmSize size, bool accumulate) {
  const bool a_by_rows = a.column_stride == 1 && a.row_stride >= size.k;
  const bool b_by_rows = b.column_stride == 1 && b.row_stride >= size.n;
  const dnnl_status_t status = dnnl_sgemm(
      a_by_rows ? 'N' : 'T', b_by_rows ? 'N' : 'T', size.m, size.n, size.k, 1.0F, a.data,
      a_by_rows ? a.row_stride : a.column_stride, b.data,
      b_by_rows ? b.row_stride : b.column_stride, accumulate ? 1.0F : 0.0F, c.data, c.row_stride);
  OF_CHECK_AS(kOutOfMemory, status != dnnl_out_of_memory, "oneDNN ran out of memory");
  OF_CHECK(status == dnnl_success, "oneDNN's sgemm failed with status ", static_cast<int>(status));
}

template <class T>
Matrix<T> matrix_of(const Staged& staged, int64_t index) {
  const Dims& strides = staged.operand().strides;
  return {staged.as<T>() + index * strides[0], strides[1], strides[2]};
}

// A matrix that the whole batch shares is widened once.
Staged stage_factor(vm::KernelContext& ctx, vm::Operand factor) {
  if (factor.strides[0] == 0) factor.shape[0] = 1;
  if (factor.dtype == compute_dtype(factor.dtype)) return Staged::input(ctx, factor);
  const int64_t rows = factor.shape[1];
  const int64_t columns = factor.shape[2];
  const int64_t batch_stride = factor.shape[0] == 1 ? 0 : rows * columns;
  const Dims strides =
      factor.strides[2] == 1 ? Dims{batch_stride, columns, 1} : Dims{batch_stride, 1, rows};
  return Staged::input(ctx, factor, compute_dtype(factor.dtype), strides);
}

void matmul(vm::KernelContext& ctx) {
  const Dims& shape = ctx.operands[0].shape;
  const int64_t batch = shape[0];
  const GemmSize size{shape[1], shape[2], ctx.operands[1].shape[2]};
  const Staged output = Staged::output(ctx, ctx.operands[0]);
  const Staged a = stage_factor(ctx, ctx.operands[1]);
  const Staged b = stage_factor(ctx, ctx.operands[2]);

  const bool has_bias = ctx.operands.size() > 3 && ctx.operands[3].present();
  if (has_bias) {
    vm::Operand bias = ctx.operands[3];
    bias.shape = shape;
    bias.strides = {0, 0, 1};
    copy(output.operand(), bias);
  }
  // Threads take whole matrices when those share out evenly enough or are too small to split.
  constexpr int64_t kSmallProduct = int64_t{1} << 18;
  const int64_t product = size.m * size.n * size.k;
  const int64_t threads = thread_count();
  const bool by_matrix = batch % threads == 0 || batch >= 4 * threads || product < kSmallProduct;
  visit_compute_type(ctx.operands[0].dtype, [&]<class T>(T) {
    parallel_for(batch, by_matrix ? batch * product : 0, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Matrix<T> c{output.as<T>() + i * size.m * size.n, size.n, 1};
        multiply(c, matrix_of<T>(a, i), matrix_of<T>(b, i), size, has_bias);
      }
    });
  });
  output.write_back();
}

const vm::KernelRegistration kRegistration{DeviceType::kCpu, kMatmul, matmul};

}  // namespace
}  // namespace oneflow::kernels::cpu
