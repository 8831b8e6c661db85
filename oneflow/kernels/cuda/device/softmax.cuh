#pragma once

// Softmax and its gradient. A team owns a whole run and passes over it two or three times; only
// the first pass goes to device memory unless the run outgrows the caches.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/combine.cuh"
#endif

namespace oneflow::cuda {

struct SoftmaxParams {
  void* result;
  const void* source;          // the input, or for the gradient the output's gradient
  const void* forward_output;  // only for the gradient
  Runs runs;                   // the length counts packs, which are wide only if inner is 1
  Divisor inner;
};

#ifdef __CUDACC_RTC__

// Calls visit(offset) for each pack of the run that is this thread's.
template <int kWidth, class Visit>
OF_DEVICE void for_own_packs(const SoftmaxParams& p, Visit visit) {
  const Team& team = p.runs.team;
  const Long start = run_start(team.index(), p.runs.length, p.inner);
  const Long end = p.runs.end();
#pragma unroll 2
  for (Long i = team.member(); i < end; i += team.size) visit((start + i * p.inner.value) * kWidth);
}

template <class T, int kWidth, bool kLog>
OF_KERNEL softmax(OF_PARAMS SoftmaxParams p) {
  using A = Math<T>;
  A peak = lowest<A>();
  for_own_packs<kWidth>(p, [&](Long offset) {
    const auto x = load<T, kWidth>(p.source, offset);
    unrolled<kWidth>([&](int lane) { peak = math::larger(peak, cast<A>(x[lane])); });
  });
  peak = p.runs.team.reduce(peak, Combine<kMax, A>());

  A total = 0;
  for_own_packs<kWidth>(p, [&](Long offset) {
    const auto x = load<T, kWidth>(p.source, offset);
    unrolled<kWidth>([&](int lane) { total += exp(cast<A>(x[lane]) - peak); });
  });
  total = p.runs.team.reduce(total, Combine<kSum, A>());

  const A log_total = log(total);
  for_own_packs<kWidth>(p, [&](Long offset) {
    auto x = load<T, kWidth>(p.source, offset);
    unrolled<kWidth>([&](int lane) {
      const A shifted = cast<A>(x[lane]) - peak;
      x[lane] = cast<T>(kLog ? shifted - log_total : exp(shifted) / total);
    });
    store(p.result, offset, x);
  });
}

template <class T, int kWidth, bool kLog>
OF_KERNEL softmax_grad(OF_PARAMS SoftmaxParams p) {
  using A = Math<T>;
  A total = 0;
  for_own_packs<kWidth>(p, [&](Long offset) {
    const auto grad = load<T, kWidth>(p.source, offset);
    if constexpr (kLog) {
      unrolled<kWidth>([&](int lane) { total += cast<A>(grad[lane]); });
    } else {
      const auto y = load<T, kWidth>(p.forward_output, offset);
      unrolled<kWidth>([&](int lane) { total += cast<A>(grad[lane]) * cast<A>(y[lane]); });
    }
  });
  total = p.runs.team.reduce(total, Combine<kSum, A>());

  for_own_packs<kWidth>(p, [&](Long offset) {
    auto grad = load<T, kWidth>(p.source, offset);
    const auto output = load<T, kWidth>(p.forward_output, offset);
    unrolled<kWidth>([&](int lane) {
      const A g = cast<A>(grad[lane]);
      const A y = cast<A>(output[lane]);
      grad[lane] = cast<T>(kLog ? g - exp(y) * total : y * (g - total));
    });
    store(p.result, offset, grad);
  });
}

#endif

}  // namespace oneflow::cuda
