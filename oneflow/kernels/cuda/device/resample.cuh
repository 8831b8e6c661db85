#pragma once

// Resizes the middle axis of [outer, length, run]. A thread makes one pack of the output. Its
// neighbours need the same few positions of the input, so the caches serve all but the first read.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

struct ResampleParams {
  void* output;
  const void* input;
  const int* positions;
  const void* weights;
  Long packs;  // of the output
  Long taps;
  Long old_length;
  Divisor length;
  Divisor run;  // in packs
};

#ifdef __CUDACC_RTC__

template <class T, int kWidth>
OF_KERNEL resample(OF_PARAMS ResampleParams p) {
  using A = Math<T>;
  if (global_thread() >= p.packs) return;
  Long outer = global_thread();
  const Long in_run = p.run.split(outer);
  Long entry = p.length.split(outer);
  A sums[kWidth] = {};
#pragma unroll 2
  for (Long tap = 0; tap < p.taps; ++tap, entry += p.length.value) {
    const Long from = p.positions[entry];
    const A weight = read<A>(p.weights, entry);
    if (from < 0 || from >= p.old_length) continue;
    const auto pack =
        load<T, kWidth>(p.input, ((outer * p.old_length + from) * p.run.value + in_run) * kWidth);
    unrolled<kWidth>([&](int lane) { sums[lane] += cast<A>(pack[lane]) * weight; });
  }
  Pack<T, kWidth> result;
  unrolled<kWidth>([&](int lane) { result[lane] = cast<T>(sums[lane]); });
  store(p.output, global_thread() * kWidth, result);
}

#endif

}  // namespace oneflow::cuda
