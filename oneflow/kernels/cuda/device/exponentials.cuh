#pragma once

#include "oneflow/kernels/cuda/device/combine.cuh"
#include "oneflow/kernels/cuda/device/sweep.cuh"

namespace oneflow::cuda {

// A row's largest value, and the sum of exp(value - peak).
template <class A>
struct Exponentials {
  A peak;
  A total;
};

// Finds both in one pass: a thread rescales its sum whenever its own peak rises. The peak starts
// finite, so that a masked value gives exp(-inf) and not exp(NaN). A NaN reaches the total. Every
// thread of the block calls this.
template <class T>
OF_DEVICE Exponentials<Math<T>> sum_exponentials(const Team& team, const T* row, Long length) {
  using A = Math<T>;
  A peak = kSame<A, float> ? A(-3.4028234663852886e38) : A(-1.7976931348623157e308);
  A total = 0;
  sweep<kPackWidth<T>>(team, row, row, length, [&](Long /*column*/, auto pack) {
    constexpr int kLanes = kLanesOf<decltype(pack)>;
    A raised = peak;
    unrolled<kLanes>([&](int lane) { raised = fmax(raised, cast<A>(pack[lane])); });
    A part = 0;
    unrolled<kLanes>([&](int lane) {
      // For 16 bits, exp() would take longer than the memory does. The quick one is within a few
      // units of float32's last place for the terms that count.
      const A gap = cast<A>(pack[lane]) - raised;
      part += kIs16BitFloat<T> ? A(__expf(float(gap))) : exp(gap);
    });
    total = fma(total, exp(peak - raised), part);
    peak = raised;
  });
  const A highest = team.reduce(peak, Combine<kMax, A>());
  return {highest, team.reduce(total * exp(peak - highest), Combine<kSum, A>())};
}

}  // namespace oneflow::cuda
