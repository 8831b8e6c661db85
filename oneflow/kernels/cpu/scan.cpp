#include <algorithm>

#include "oneflow/kernels/cpu/copy.h"
#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/lines.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::kernels::cpu {
namespace {

template <ReduceOp kOp, class T>
OF_VECTORISED void scan_strip(T* out, const T* in, Lines lines, int64_t width) {
  using Total = Accumulator<T>;
  if (lines.inner == 1) {
    Total total = identity<kOp, Total>();
    for (int64_t i = 0; i < lines.length; ++i) {
      total = combine<kOp, Total>(total, in[i]);
      out[i] = static_cast<T>(total);
    }
    return;
  }
  Total totals[Lines::kStripWidth];
  std::fill_n(totals, width, identity<kOp, Total>());
  for (int64_t row = 0; row < lines.length; ++row, in += lines.inner, out += lines.inner) {
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) {
      totals[i] = combine<kOp, Total>(totals[i], in[i]);
      out[i] = static_cast<T>(totals[i]);
    }
  }
}

void scan(vm::KernelContext& ctx) {
  const Staged output = Staged::output(ctx, ctx.operands[0]);
  const Staged input = Staged::input(ctx, ctx.operands[1]);
  const Lines lines(ctx.operands[1]);
  visit_compute_type(ctx.operands[1].dtype, [&]<class T>(T) {
    const auto loop = ctx.attrs<ScanAttrs>().op == ReduceOp::kSum ? &scan_strip<ReduceOp::kSum, T>
                                                                  : &scan_strip<ReduceOp::kProd, T>;
    parallel_for(lines.strip_count(), lines.numel(), [&](int64_t begin, int64_t end) {
      for (int64_t number = begin; number < end; ++number) {
        const Lines::Strip strip = lines.strip(number);
        loop(output.as<T>() + strip.offset, input.as<T>() + strip.offset, lines, strip.width);
      }
    });
  });
  output.write_back();
}

const vm::KernelRegistration kRegistration{DeviceType::kCpu, kScan, scan};

}  // namespace
}  // namespace oneflow::kernels::cpu
