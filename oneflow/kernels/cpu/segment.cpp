#include "oneflow/kernels/segment.h"

#include <algorithm>
#include <array>

#include "oneflow/kernels/cpu/copy.h"
#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/lines.h"
#include "oneflow/kernels/cpu/parallel.h"

namespace oneflow::kernels::cpu {
namespace {

// Reduces `count` rows of `inner` elements to one.
template <ReduceOp kOp, class T>
OF_VECTORISED void reduce_rows(T* out, const T* in, int64_t count, int64_t inner,
                               const SegmentAttrs& attrs) {
  const double divisor = attrs.mean ? static_cast<double>(count) : 1;
  for (int64_t first = 0; first < inner; first += Lines::kStripWidth) {
    const int64_t width = std::min(Lines::kStripWidth, inner - first);
    double totals[Lines::kStripWidth];
    std::fill_n(totals, width, attrs.initial);
    for (int64_t row = 0; row < count; ++row) {
      const T* values = in + row * inner + first;
#pragma omp simd
      for (int64_t i = 0; i < width; ++i) totals[i] = combine<kOp, double>(totals[i], values[i]);
    }
    for (int64_t i = 0; i < width; ++i) out[first + i] = static_cast<T>(totals[i] / divisor);
  }
}

template <class T>
void reduce_all(vm::KernelContext& ctx, T* out, const T* in) {
  using enum ReduceOp;
  constexpr std::array kLoops{&reduce_rows<kSum, T>, &reduce_rows<kProd, T>, &reduce_rows<kMax, T>,
                              &reduce_rows<kMin, T>};
  const auto attrs = ctx.attrs<SegmentAttrs>();
  const Lines lines(ctx.operands[1]);
  const int64_t segments = ctx.operands[0].shape[1];
  parallel_for(lines.outer * segments, lines.numel(), [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number) {
      const int64_t plane = number / segments;
      const int64_t* bounds = ctx.operands[2].as<int64_t>() + number + plane;
      T* result = out + number * lines.inner;
      if (bounds[1] <= bounds[0]) {
        std::fill_n(result, lines.inner, static_cast<T>(attrs.empty));
        continue;
      }
      kLoops[static_cast<size_t>(attrs.op)](result,
                                            in + (plane * lines.length + bounds[0]) * lines.inner,
                                            bounds[1] - bounds[0], lines.inner, attrs);
    }
  });
}

void reduce_segments(vm::KernelContext& ctx) {
  const Staged output = Staged::output(ctx, ctx.operands[0]);
  const Staged input = Staged::input(ctx, ctx.operands[1]);
  visit_float_type(ctx.operands[0].dtype,
                   [&]<class T>(T) { reduce_all(ctx, output.as<T>(), input.as<T>()); });
  output.write_back();
}

const vm::KernelRegistration kRegistration{DeviceType::kCpu, kReduceSegments, reduce_segments};

}  // namespace
}  // namespace oneflow::kernels::cpu
