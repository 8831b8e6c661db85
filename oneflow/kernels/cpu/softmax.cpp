// Both kernels make a few passes over a batch of lines that stays in cache, and keep the
// exponentials in the output between passes.

#include <algorithm>

#include "oneflow/kernels/cpu/copy.h"
#include "oneflow/kernels/cpu/exponentials.h"
#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/lines.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/slabs.h"
#include "oneflow/kernels/cpu/vector_math.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::kernels::cpu {
namespace {

constexpr int64_t kMaxLines = Lines::kStripWidth;

// Up to kMaxLines lines: consecutive ones if inner is 1, and otherwise a strip.
struct Batch {
  int64_t lines;
  int64_t length;
  int64_t inner;

  // Calls visit(element's offset, its line) for every element.
  template <class Visit>
  OF_INLINE void for_each(const Visit& visit) const {
    if (inner == 1) {
      for (int64_t line = 0; line < lines; ++line) {
#pragma omp simd
        for (int64_t i = 0; i < length; ++i) visit(line * length + i, line);
      }
    } else {
      for (int64_t i = 0; i < length; ++i) {
#pragma omp simd
        for (int64_t line = 0; line < lines; ++line) visit(i * inner + line, line);
      }
    }
  }

  // Combines term(element's offset) along each line.
  template <ReduceOp kOp, class Total, class Term>
  OF_INLINE void fold_lines(Total* totals, const Term& term) const {
    if (inner == 1) {
      for (int64_t line = 0; line < lines; ++line) {
        totals[line] = fold<kOp, Total>(length, [&](int64_t i) { return term(line * length + i); });
      }
      return;
    }
    std::fill_n(totals, lines, identity<kOp, Total>());
    for (int64_t i = 0; i < length; ++i) {
#pragma omp simd
      for (int64_t line = 0; line < lines; ++line) {
        totals[line] = combine<kOp, Total>(totals[line], term(i * inner + line));
      }
    }
  }
};

template <class T>
void exponentiate_batch(T* out, const T* in, const Batch& batch) {
  const bool consecutive = batch.inner == 1 || batch.inner == batch.lines;
  const int64_t runs = consecutive ? 1 : batch.length;
  const int64_t count = consecutive ? batch.lines * batch.length : batch.lines;
  for (int64_t run = 0; run < runs; ++run)
    exponentiate(out + run * batch.inner, in + run * batch.inner, count);
}

template <class T>
OF_VECTORISED void softmax_batch(T* out, const T* in, Batch batch, bool log) {
  T peaks[kMaxLines];
  double sums[kMaxLines];
  T factors[kMaxLines];
  batch.fold_lines<ReduceOp::kMax>(peaks, [&](int64_t i) { return in[i]; });
  batch.for_each([&](int64_t i, int64_t line) { out[i] = in[i] - peaks[line]; });
  exponentiate_batch(out, out, batch);
  batch.fold_lines<ReduceOp::kSum>(sums, [&](int64_t i) { return out[i]; });
  if (log) {
    // This loop stays scalar, so that a line's result does not depend on its place in the batch.
#pragma omp simd if (false)
    for (int64_t line = 0; line < batch.lines; ++line) {
      factors[line] = static_cast<T>(math::log(sums[line]));
    }
    batch.for_each([&](int64_t i, int64_t line) { out[i] = in[i] - peaks[line] - factors[line]; });
  } else {
    for (int64_t line = 0; line < batch.lines; ++line) {
      factors[line] = static_cast<T>(1 / sums[line]);
    }
    batch.for_each([&](int64_t i, int64_t line) { out[i] *= factors[line]; });
  }
}

template <class T>
OF_VECTORISED void softmax_grad_batch(T* out, const T* grad, const T* result, Batch batch,
                                      bool log) {
  double sums[kMaxLines];
  if (log) {
    batch.fold_lines<ReduceOp::kSum>(sums, [&](int64_t i) { return grad[i]; });
    exponentiate_batch(out, result, batch);
    batch.for_each(
        [&](int64_t i, int64_t line) { out[i] = grad[i] - out[i] * static_cast<T>(sums[line]); });
  } else {
    batch.fold_lines<ReduceOp::kSum>(sums, [&](int64_t i) { return grad[i] * result[i]; });
    batch.for_each([&](int64_t i, int64_t line) {
      out[i] = result[i] * (grad[i] - static_cast<T>(sums[line]));
    });
  }
}

// Calls visit(first element's offset, batch) until every line has been in a batch.
template <class Visit>
void for_each_batch(const Lines& lines, const Visit& visit) {
  constexpr int64_t kBatchElements = 2048;
  const int64_t step = std::clamp<int64_t>(kBatchElements / lines.length, 1, kMaxLines);
  const int64_t count = lines.inner == 1 ? ceil_div(lines.outer, step) : lines.strip_count();
  parallel_for(count, lines.numel(), [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number) {
      if (lines.inner == 1) {
        const int64_t first = number * step;
        visit(first * lines.length, Batch{std::min(step, lines.outer - first), lines.length, 1});
      } else {
        const Lines::Strip strip = lines.strip(number);
        visit(strip.offset, Batch{strip.width, lines.length, lines.inner});
      }
    }
  });
}

void softmax(vm::KernelContext& ctx) {
  const Staged output = packed_output(ctx, ctx.operands[0]);
  const Staged input = packed_input(ctx, ctx.operands[1]);
  const bool log = ctx.attrs<SoftmaxAttrs>().log;
  visit_float_type(ctx.operands[0].dtype, [&]<class T>(T) {
    for_each_batch(Lines(ctx.operands[0]), [&](int64_t offset, Batch batch) {
      softmax_batch(output.as<T>() + offset, input.as<T>() + offset, batch, log);
    });
  });
  output.write_back();
}

void softmax_grad(vm::KernelContext& ctx) {
  const Staged output = packed_output(ctx, ctx.operands[0]);
  const Staged grad = packed_input(ctx, ctx.operands[1]);
  const Staged result = packed_input(ctx, ctx.operands[2]);
  const bool log = ctx.attrs<SoftmaxAttrs>().log;
  visit_float_type(ctx.operands[0].dtype, [&]<class T>(T) {
    for_each_batch(Lines(ctx.operands[0]), [&](int64_t offset, Batch batch) {
      softmax_grad_batch(output.as<T>() + offset, grad.as<T>() + offset, result.as<T>() + offset,
                         batch, log);
    });
  });
  output.write_back();
}

const vm::KernelRegistration kForward{DeviceType::kCpu, kSoftmax, in_slabs_if_staged<softmax>};
const vm::KernelRegistration kBackward{DeviceType::kCpu, kSoftmaxGrad,
                                       in_slabs_if_staged<softmax_grad>};

}  // namespace
}  // namespace oneflow::kernels::cpu
