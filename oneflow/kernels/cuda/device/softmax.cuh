#pragma once

// Softmax and its gradient. A team owns a whole run and passes over it two or three times; only
// the first pass goes to device memory unless the run outgrows the caches. For such long rows there
// are kernels that make two passes, in packs whatever the rows' alignment.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/exponentials.cuh"
#endif

namespace oneflow::cuda {

struct SoftmaxParams {
  void* result;
  const void* source;          // the input, or for the gradient the output's gradient
  const void* forward_output;  // only for the gradient
  // The length counts packs, which are wide only if inner is 1. For long rows it counts elements.
  Runs runs;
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

template <class Out, class T, int kWidth, bool kLog>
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
    const auto x = load<T, kWidth>(p.source, offset);
    Pack<Out, kWidth> result;
    unrolled<kWidth>([&](int lane) {
      const A shifted = cast<A>(x[lane]) - peak;
      result[lane] = cast<Out>(kLog ? shifted - log_total : exp(shifted) / total);
    });
    store(p.result, offset, result);
  });
}

template <class Out, class T, int kWidth, bool kLog>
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
    const auto grad = load<T, kWidth>(p.source, offset);
    const auto output = load<T, kWidth>(p.forward_output, offset);
    Pack<Out, kWidth> result;
    unrolled<kWidth>([&](int lane) {
      const A g = cast<A>(grad[lane]);
      const A y = cast<A>(output[lane]);
      result[lane] = cast<Out>(kLog ? g - exp(y) * total : y * (g - total));
    });
    store(p.result, offset, result);
  });
}

template <class Out, class T, bool kLog>
OF_KERNEL long_softmax(OF_PARAMS SoftmaxParams p) {
  using A = Math<T>;
  const Team& team = p.runs.team;
  const Long length = p.runs.end();
  const T* input = static_cast<const T*>(p.source) + team.index() * length;
  Out* output = static_cast<Out*>(p.result) + team.index() * length;
  const Exponentials<A> found = sum_exponentials(team, input, length);
  const A factor = kLog ? log(found.total) : A(1) / found.total;
  sweep<kPackWidth<Out, T>>(team, input, output, length, [&](Long column, auto x) {
    constexpr int kLanes = kLanesOf<decltype(x)>;
    Pack<Out, kLanes> result;
    unrolled<kLanes>([&](int lane) {
      const A shifted = cast<A>(x[lane]) - found.peak;
      result[lane] = cast<Out>(kLog ? shifted - factor : exp(shifted) * factor);
    });
    store(output, column, result);
  });
}

template <class Out, class T, bool kLog>
OF_KERNEL long_softmax_grad(OF_PARAMS SoftmaxParams p) {
  using A = Math<T>;
  const Team& team = p.runs.team;
  const Long length = p.runs.end();
  const T* grads = static_cast<const T*>(p.source) + team.index() * length;
  const T* outputs = static_cast<const T*>(p.forward_output) + team.index() * length;
  Out* input_grads = static_cast<Out*>(p.result) + team.index() * length;
  A total = 0;
  sweep<kPackWidth<T>>(team, grads, grads, length, [&](Long column, auto grad) {
    constexpr int kLanes = kLanesOf<decltype(grad)>;
    if constexpr (kLog) {
      unrolled<kLanes>([&](int lane) { total += cast<A>(grad[lane]); });
    } else {
      const auto y = fetch_anywhere<kLanes>(outputs + column);
      unrolled<kLanes>(
          [&](int lane) { total = fma(cast<A>(grad[lane]), cast<A>(y[lane]), total); });
    }
  });
  total = team.reduce(total, Combine<kSum, A>());

  sweep<kPackWidth<Out, T>>(team, grads, input_grads, length, [&](Long column, auto grad) {
    constexpr int kLanes = kLanesOf<decltype(grad)>;
    const auto output = fetch_anywhere<kLanes>(outputs + column);
    Pack<Out, kLanes> result;
    unrolled<kLanes>([&](int lane) {
      const A g = cast<A>(grad[lane]);
      const A y = cast<A>(output[lane]);
      result[lane] = cast<Out>(kLog ? g - exp(y) * total : y * (g - total));
    });
    store(input_grads, column, result);
  });
}

#endif

}  // namespace oneflow::cuda
