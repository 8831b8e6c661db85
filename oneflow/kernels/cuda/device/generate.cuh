#pragma once

// Kernels that only write: each value comes from its position.

#include "oneflow/kernels/cuda/device/launch.cuh"
#include "oneflow/kernels/philox.h"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

struct ArangeParams {
  void* output;
  Long count;
  bool whole;
  Long whole_start;
  Long whole_step;
  double start;
  double step;
};

struct RandomParams {
  void* output;
  Long count;
  random::Draw draw;
  int rounds;  // the packs of each thread, which share the work on the key and the bounds
};

#ifdef __CUDACC_RTC__

template <class T>
OF_KERNEL arange(OF_PARAMS ArangeParams p) {
  const Long i = global_thread();
  if (i >= p.count) return;
  if (p.whole) {
    write<T>(p.output, i, p.whole_start + i * p.whole_step);
  } else {
    write<T>(p.output, i, p.start + double(i) * p.step);
  }
}

// Turns one Philox block into its two or four neighbouring values of type Sample. In a window they
// may come from two blocks, or from more if the runs are very short.
template <class T, class Sample, int kDistribution, int kInWindow>
OF_DEVICE void fill_pack(const RandomParams& p, Long index) {
  constexpr auto kKind = random::Distribution(kDistribution);
  constexpr int kLanes = random::kLanes<Sample>;
  const Long first = index * kLanes;
  if (first >= p.count) return;
  Sample samples[kLanes];
  if constexpr (kInWindow != 0) {
    Sample drawn[kLanes];
    Long block = -1;
    for (int lane = 0; lane < kLanes; ++lane) {
      const Long position = random::position_of(p.draw.window, first + lane);
      if (position / kLanes != block) {
        block = position / kLanes;
        math::sample<kKind>(p.draw, block, drawn);
      }
      samples[lane] = drawn[position % kLanes];
    }
  } else {
    math::sample<kKind>(p.draw, index, samples);
  }
  Pack<T, kLanes> pack;
  unrolled<kLanes>([&](int lane) {
    T value = cast<T>(samples[lane]);
    if constexpr (kKind == random::Distribution::kUniform) {
      const T upper = cast<T>(Sample(p.draw.b));
      if (cast<Sample>(value) >= cast<Sample>(upper)) value = cast<T>(Sample(p.draw.a));
    }
    pack[lane] = value;
  });
  if (first + kLanes <= p.count && reinterpret_cast<Long>(p.output) % alignof(decltype(pack)) == 0)
    return store(p.output, first, pack);
  unrolled<kLanes>([&](int lane) {
    if (first + lane < p.count) static_cast<T*>(p.output)[first + lane] = pack[lane];
  });
}

template <class T, class Sample, int kDistribution, int kInWindow>
OF_KERNEL fill_random(OF_PARAMS RandomParams p) {
  const Long first = Long(blockIdx.x) * kThreads * p.rounds + threadIdx.x;
#pragma unroll 1
  for (int round = 0; round < p.rounds; ++round)
    fill_pack<T, Sample, kDistribution, kInWindow>(p, first + round * kThreads);
}

#endif

}  // namespace oneflow::cuda
