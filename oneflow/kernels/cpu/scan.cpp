#include <algorithm>
#include <array>
#include <cmath>

#include "oneflow/kernels/cpu/copy.h"
#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/lines.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/slabs.h"
#include "oneflow/kernels/log_scan.h"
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

template <class T>
void log_scan_strip(T* out, const T* in, Lines lines, int64_t width) {
  double totals[Lines::kStripWidth];
  std::fill_n(totals, width, identity<ReduceOp::kMax, double>());
  for (int64_t row = 0; row < lines.length; ++row, in += lines.inner, out += lines.inner) {
    for (int64_t i = 0; i < width; ++i) {
      const auto value = static_cast<double>(in[i]);
      // Equal infinities have no difference.
      const double gap = totals[i] == value ? 0 : std::fabs(totals[i] - value);
      totals[i] = combine<ReduceOp::kMax>(totals[i], value) + std::log1p(std::exp(-gap));
      out[i] = static_cast<T>(totals[i]);
    }
  }
}

template <class LoopFor>
void scan_strips(vm::KernelContext& ctx, const LoopFor& loop_for) {
  const Staged output = packed_output(ctx, ctx.operands[0]);
  const Staged input = packed_input(ctx, ctx.operands[1]);
  const Lines lines(ctx.operands[1]);
  visit_compute_type(ctx.operands[1].dtype, [&]<class T>(T) {
    const auto loop = loop_for(T());
    parallel_for(lines.strip_count(), lines.numel(), [&](int64_t begin, int64_t end) {
      for (int64_t number = begin; number < end; ++number) {
        const Lines::Strip strip = lines.strip(number);
        loop(output.as<T>() + strip.offset, input.as<T>() + strip.offset, lines, strip.width);
      }
    });
  });
  output.write_back();
}

void scan(vm::KernelContext& ctx) {
  scan_strips(ctx, [&]<class T>(T) {
    using enum ReduceOp;
    constexpr std::array kLoops{&scan_strip<kSum, T>, &scan_strip<kProd, T>, &scan_strip<kMax, T>,
                                &scan_strip<kMin, T>};
    return kLoops[static_cast<size_t>(ctx.attrs<ScanAttrs>().op)];
  });
}

void log_scan(vm::KernelContext& ctx) {
  scan_strips(ctx, []<class T>(T) { return &log_scan_strip<T>; });
}

const vm::KernelRegistration kLogRegistration{DeviceType::kCpu, kLogScan, log_scan};
const vm::KernelRegistration kRegistration{DeviceType::kCpu, kScan, in_slabs_if_staged<scan>};

}  // namespace
}  // namespace oneflow::kernels::cpu
