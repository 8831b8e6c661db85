#pragma once

// Softmax and its gradient. A team owns a whole run.
//
//   a short row    is read once, and stays in registers
//   a long row     is read twice, in packs whatever its alignment
//   a strided run  is read two or three times, from the caches if it fits

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/exponentials.cuh"
#endif

namespace oneflow::cuda {

struct SoftmaxParams {
  void* result;
  const void* source;          // the input, or for the gradient the output's gradient
  const void* forward_output;  // only for the gradient
  Runs runs;                   // the length of short rows counts packs
  Divisor inner;
};

// How many packs of a short row a thread holds.
constexpr int held_softmax_packs(int width) { return width == 1 ? 8 : 4; }

#ifdef __CUDACC_RTC__

// The input's gradient. `total` sums the output's gradient over the run, times the output unless
// kLog.
template <bool kLog, class A>
OF_DEVICE A softmax_slope(A grad, A output, A total) {
  return kLog ? grad - exp(output) * total : output * (grad - total);
}

// Calls visit(offset) for each element of the run that is this thread's.
template <class Visit>
OF_DEVICE void for_own_elements(const SoftmaxParams& p, Visit visit) {
  const Team& team = p.runs.team;
  const Long start = run_start(team.index(), p.runs.length, p.inner);
  const Long end = p.runs.end();
#pragma unroll 2
  for (Long i = team.member(); i < end; i += team.size) visit(start + i * p.inner.value);
}

template <class Out, class T, bool kLog>
OF_KERNEL strided_softmax(OF_PARAMS SoftmaxParams p) {
  using A = Math<T>;
  A peak = lowest<A>();
  for_own_elements(p, [&](Long offset) { peak = math::larger(peak, read<T>(p.source, offset)); });
  peak = p.runs.team.reduce(peak, Combine<kMax, A>());

  A total = 0;
  for_own_elements(p, [&](Long offset) { total += exp(read<T>(p.source, offset) - peak); });
  total = p.runs.team.reduce(total, Combine<kSum, A>());

  const A log_total = log(total);
  for_own_elements(p, [&](Long offset) {
    const A shifted = read<T>(p.source, offset) - peak;
    write<Out>(p.result, offset, kLog ? shifted - log_total : exp(shifted) / total);
  });
}

template <class Out, class T, bool kLog>
OF_KERNEL strided_softmax_grad(OF_PARAMS SoftmaxParams p) {
  using A = Math<T>;
  A total = 0;
  for_own_elements(p, [&](Long offset) {
    const A grad = read<T>(p.source, offset);
    total += kLog ? grad : grad * read<T>(p.forward_output, offset);
  });
  total = p.runs.team.reduce(total, Combine<kSum, A>());

  for_own_elements(p, [&](Long offset) {
    write<Out>(
        p.result, offset,
        softmax_slope<kLog>(read<T>(p.source, offset), read<T>(p.forward_output, offset), total));
  });
}

// A thread's share of a short row, as an array of values.
template <int kWidth>
class HeldShare {
 public:
  static constexpr int kPacks = held_softmax_packs(kWidth);
  static constexpr int kValues = kPacks * kWidth;

  OF_DEVICE explicit HeldShare(const Runs& rows)
      : first_((rows.team.index() * rows.length + rows.team.member()) * kWidth),
        step_(rows.team.size * kWidth),
        reach_((rows.active() ? int(rows.length) - rows.team.member() : 0) * kWidth) {}

  // What lies past the row's end becomes `filler`.
  template <class T>
  OF_DEVICE void get(const void* rows, Math<T> filler, Math<T> (&values)[kValues]) const {
    const T* own = static_cast<const T*>(rows) + first_;
    Pack<T, kWidth> packs[kPacks];
    unrolled<kPacks>([&](int k) {
      if (k * step_ < reach_) packs[k] = load<T, kWidth>(own, k * step_);
    });
    unrolled<kValues>([&](int i) {
      const int k = i / kWidth;
      values[i] = k * step_ < reach_ ? cast<Math<T>>(packs[k][i % kWidth]) : filler;
    });
  }

  template <class T, class ValueAt>
  OF_DEVICE void put(void* rows, ValueAt value_at) const {
    T* own = static_cast<T*>(rows) + first_;
    unrolled<kPacks>([&](int k) {
      Pack<T, kWidth> pack;
      unrolled<kWidth>([&](int lane) { pack[lane] = cast<T>(value_at(k * kWidth + lane)); });
      if (k * step_ < reach_) store(own, k * step_, pack);
    });
  }

 private:
  Long first_;
  int step_;
  int reach_;
};

template <class Out, class T, int kWidth, bool kLog>
OF_KERNEL short_softmax(OF_PARAMS SoftmaxParams p) {
  using A = Math<T>;
  constexpr int kValues = HeldShare<kWidth>::kValues;
  const HeldShare<kWidth> share(p.runs);
  A values[kValues];
  share.template get<T>(p.source, lowest<A>(), values);
  // A NaN reaches the total.
  A peak = lowest<A>();
  unrolled<kValues>([&](int i) { peak = fmax(peak, values[i]); });
  peak = p.runs.team.reduce(peak, [](A a, A b) { return fmax(a, b); });

  A total = 0;
  unrolled<kValues>([&](int i) {
    const A shifted = values[i] - peak;
    const A weight = exp(shifted);
    total += weight;
    values[i] = kLog ? shifted : weight;
  });
  total = p.runs.team.reduce(total, Combine<kSum, A>());
  const A factor = kLog ? log(total) : A(1) / total;
  share.template put<Out>(p.result,
                          [&](int i) { return kLog ? values[i] - factor : values[i] * factor; });
}

template <class Out, class T, int kWidth, bool kLog>
OF_KERNEL short_softmax_grad(OF_PARAMS SoftmaxParams p) {
  using A = Math<T>;
  constexpr int kValues = HeldShare<kWidth>::kValues;
  const HeldShare<kWidth> share(p.runs);
  A grads[kValues];
  A outputs[kValues];
  share.template get<T>(p.source, 0, grads);
  share.template get<T>(p.forward_output, 0, outputs);
  A total = 0;
  unrolled<kValues>([&](int i) { total += kLog ? grads[i] : grads[i] * outputs[i]; });
  total = p.runs.team.reduce(total, Combine<kSum, A>());
  share.template put<Out>(p.result,
                          [&](int i) { return softmax_slope<kLog>(grads[i], outputs[i], total); });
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
      result[lane] =
          cast<Out>(softmax_slope<kLog>(cast<A>(grad[lane]), cast<A>(output[lane]), total));
    });
    store(input_grads, column, result);
  });
}

#endif

}  // namespace oneflow::cuda
