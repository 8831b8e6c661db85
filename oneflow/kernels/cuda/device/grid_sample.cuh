#pragma once

// A thread finds one point's neighbours, and then goes through the channels. Neighbouring threads
// write neighbouring elements, and on a smooth grid read neighbouring pixels. The points that read
// one pixel race for its gradient, and so add atomically.

#include "oneflow/kernels/cuda/device/launch.cuh"
#include "oneflow/kernels/grid_operands.h"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#include "oneflow/kernels/grid_math.h"
#endif

namespace oneflow::cuda {

struct GridSampleParams {
  void* samples;  // the output, or its gradient
  const void* input;
  const void* grid;
  void* of_input;  // either may be null
  void* of_grid;
  Long count;  // of all the images' points
  Long channels;
  Long plane;
  Long sizes[3];  // from the last axis
  Divisor points;
  grid::Options options;
};

#ifdef __CUDACC_RTC__

template <class T, int kRank, int kTaps, bool kGradient>
OF_KERNEL grid_sample(OF_PARAMS GridSampleParams p) {
  using M = Math<T>;
  using Stencil = grid::Stencil<M, kRank, kTaps>;
  const Long number = global_thread();
  if (number >= p.count) return;
  Long image = number;
  const Long point = p.points.split(image);
  M coordinates[kRank];
  unrolled<kRank>([&](int d) { coordinates[d] = read<T>(p.grid, number * kRank + d); });
  const Stencil stencil = Stencil::of(coordinates, p.sizes, p.options);

  M slopes[kRank] = {};
  for (Long channel = image * p.channels; channel < (image + 1) * p.channels; ++channel) {
    const Long sample = channel * p.points.value + point;
    M total = kGradient ? read<T>(p.samples, sample) : M(0);
    unrolled<Stencil::kCount>([&](int n) {
      const bool inside = stencil.offsets[n] >= 0;
      const Long pixel = channel * p.plane + stencil.offsets[n];
      if (!kGradient) total += (inside ? read<T>(p.input, pixel) : M(0)) * stencil.weights[n];
      if (!kGradient || !inside) return;
      if (p.of_input != nullptr)
        atomicAdd(static_cast<M*>(p.of_input) + pixel, total * stencil.weights[n]);
      if (p.of_grid == nullptr || kTaps == 1) return;
      const M share = total * read<T>(p.input, pixel);
      unrolled<kRank>([&](int d) { slopes[d] += share * stencil.slopes[n][d]; });
    });
    if (!kGradient) write<T>(p.samples, sample, total);
  }
  if (!kGradient || p.of_grid == nullptr) return;
  unrolled<kRank>([&](int d) { write<T>(p.of_grid, number * kRank + d, slopes[d]); });
}

#endif

}  // namespace oneflow::cuda
