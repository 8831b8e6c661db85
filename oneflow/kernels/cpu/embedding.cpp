#include "oneflow/kernels/embedding.h"

#include <algorithm>

#include "oneflow/kernels/cpu/rows.h"

namespace oneflow::kernels::cpu {
namespace {

template <class T>
OF_VECTORISED void add_row(T* sums, const T* terms, int64_t width) {
#pragma omp simd
  for (int64_t i = 0; i < width; ++i) sums[i] += terms[i];
}

template <class T>
void add_up_rows(vm::KernelContext& ctx) {
  const auto attrs = ctx.attrs<EmbeddingGradAttrs>();
  const int64_t rows = ctx.operands[0].shape[0];
  const int64_t width = ctx.operands[0].shape[1];
  const int64_t count = ctx.operands[1].shape[0];
  const Rows<T> table(ctx, ctx.operands[0], rows);
  const Rows<T> grads(ctx, ctx.operands[1], rows);
  const int64_t* sorted = ctx.operands[2].as<int64_t>();
  const int64_t* positions = ctx.operands[3].as<int64_t>();
  parallel_for(rows, (rows + count) * width, [&](int64_t begin, int64_t end) {
    int64_t next = std::lower_bound(sorted, sorted + count, begin) - sorted;
    for (int64_t row = begin; row < end; ++row) {
      T* sums = table.place(row);
      std::fill_n(sums, width, 0);
      const int64_t first = next;
      for (; next < count && sorted[next] == row; ++next) {
        if (row != attrs.padding) add_row(sums, grads.read(positions[next]), width);
      }
      if (attrs.average && next > first) {
        for (int64_t i = 0; i < width; ++i) sums[i] /= static_cast<T>(next - first);
      }
      table.commit(row);
    }
  });
}

void embedding_grad(vm::KernelContext& ctx) {
  visit_float_type(ctx.operands[0].dtype, [&]<class T>(T) { add_up_rows<T>(ctx); });
}

const vm::KernelRegistration kBackward{DeviceType::kCpu, kEmbeddingGrad, embedding_grad};

}  // namespace
}  // namespace oneflow::kernels::cpu
