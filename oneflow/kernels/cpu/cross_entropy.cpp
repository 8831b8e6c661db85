#include "oneflow/kernels/cross_entropy.h"

#include <algorithm>
#include <cmath>

#include "oneflow/kernels/cpu/exponentials.h"
#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/rows.h"

namespace oneflow::kernels::cpu {
namespace {

// The operands that both kernels end with.
template <class T>
struct Problem {
  explicit Problem(vm::KernelContext& ctx, std::span<const vm::Operand> operands)
      : rows(operands[1].shape[0]),
        classes(operands[1].shape[1]),
        summaries(operands[0].as<T>()),
        logits(ctx, operands[1], rows),
        labels(operands[2].as<int64_t>()),
        counted(operands[3].as<bool>()),
        weight(operands[4].present() ? operands[4].as<T>() : nullptr),
        smoothing(ctx.attrs<CrossEntropyAttrs>().smoothing) {}

  T weight_of(int64_t label) const { return weight == nullptr ? 1 : weight[label]; }
  double label_share(int64_t row) const { return (1 - smoothing) * weight_of(labels[row]); }
  double spread() const { return smoothing / static_cast<double>(classes); }

  int64_t rows;
  int64_t classes;
  T* summaries;
  Rows<T> logits;
  const int64_t* labels;
  const bool* counted;
  const T* weight;
  double smoothing;
};

template <class T>
OF_VECTORISED T loss_of_row(const Problem<T>& problem, int64_t row, const T* in, T* buffer) {
  const int64_t classes = problem.classes;
  const T peak = fold<ReduceOp::kMax, T>(classes, [&](int64_t i) { return in[i]; });
#pragma omp simd
  for (int64_t i = 0; i < classes; ++i) buffer[i] = in[i] - peak;
  exponentiate(buffer, buffer, classes);
  const double log_total =
      std::log(fold<ReduceOp::kSum, double>(classes, [&](int64_t i) { return buffer[i]; }));
  const auto surprise = [&](int64_t i) { return log_total - (in[i] - peak); };

  double target_total = problem.label_share(row);
  double loss = target_total * surprise(problem.labels[row]);
  if (problem.smoothing > 0) {
    const auto weight = [&](int64_t i) { return problem.weight_of(i); };
    const auto weighted = [&](int64_t i) { return weight(i) * surprise(i); };
    loss += problem.spread() * fold<ReduceOp::kSum, double>(classes, weighted);
    target_total += problem.spread() * fold<ReduceOp::kSum, double>(classes, weight);
  }
  T* summary = problem.summaries + row * RowSummary::kCount;
  summary[RowSummary::kPeak] = peak;
  summary[RowSummary::kLogTotal] = static_cast<T>(log_total);
  summary[RowSummary::kTargetTotal] = static_cast<T>(target_total);
  return static_cast<T>(loss);
}

template <class T>
OF_VECTORISED void gradient_of_row(const Problem<T>& problem, int64_t row, T* out, const T* in,
                                   T grad) {
  const int64_t classes = problem.classes;
  const T* summary = problem.summaries + row * RowSummary::kCount;
  const T peak = summary[RowSummary::kPeak];
  const T log_total = summary[RowSummary::kLogTotal];
  const T pull = grad * summary[RowSummary::kTargetTotal];
#pragma omp simd
  for (int64_t i = 0; i < classes; ++i) out[i] = in[i] - peak - log_total;
  exponentiate(out, out, classes);
#pragma omp simd
  for (int64_t i = 0; i < classes; ++i) out[i] *= pull;
  out[problem.labels[row]] -= grad * static_cast<T>(problem.label_share(row));
  if (problem.smoothing == 0) return;
  const T spread = grad * static_cast<T>(problem.spread());
  for (int64_t i = 0; i < classes; ++i) out[i] -= spread * problem.weight_of(i);
}

void cross_entropy(vm::KernelContext& ctx) {
  visit_float_type(ctx.operands[0].dtype, [&]<class T>(T) {
    const Problem<T> problem(ctx, ctx.operands.subspan(1));
    const ThreadScratch<T> buffers(ctx, problem.rows, problem.classes);
    T* losses = ctx.operands[0].as<T>();
    parallel_for(problem.rows, problem.rows * problem.classes, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        losses[row] = problem.counted[row]
                          ? loss_of_row(problem, row, problem.logits.read(row), buffers.mine())
                          : 0;
      }
    });
  });
}

void cross_entropy_grad(vm::KernelContext& ctx) {
  visit_float_type(ctx.operands[0].dtype, [&]<class T>(T) {
    const Problem<T> problem(ctx, ctx.operands.subspan(2));
    const Rows<T> result(ctx, ctx.operands[0], problem.rows);
    const vm::Operand& grads = ctx.operands[1];
    parallel_for(problem.rows, problem.rows * problem.classes, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        if (problem.counted[row]) {
          gradient_of_row(problem, row, result.place(row), problem.logits.read(row),
                          grads.as<T>()[row * grads.strides[0]]);
        } else {
          std::fill_n(result.place(row), problem.classes, 0);
        }
        result.commit(row);
      }
    });
  });
}

const vm::KernelRegistration kForward{DeviceType::kCpu, kCrossEntropy, cross_entropy};
const vm::KernelRegistration kBackward{DeviceType::kCpu, kCrossEntropyGrad, cross_entropy_grad};

}  // namespace
}  // namespace oneflow::kernels::cpu
