#pragma once

// Pooling over images seen as [planes, height, width, depth]. Channels-last images have a plane per
// sample and a depth of all the channels; contiguous ones have a plane per channel and a depth
// of 1. A thread writes one pack along the depth. Gradients gather from the windows that cover
// their pixel, so nothing is atomic; overlapping windows are read again from the caches.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

struct PoolAxis {
  Divisor input;
  Divisor output;
  Divisor stride;
  int window;
  int padding;
  int dilation;
  bool adaptive;
  bool count_padding;

#ifdef __CUDACC_RTC__
  struct Range {
    int begin;
    int end;
  };

  // The input positions of output `o`, every `dilation` of them from `begin`.
  OF_DEVICE Range window_of(int o) const {
    if (adaptive) return scaled(o, input.value, output);
    int begin = o * int(stride.value) - padding;
    const int end = min(begin + reach(), int(input.value));
    while (begin < 0) begin += dilation;
    return {begin, end};
  }

  // The outputs whose windows span input `i`.
  OF_DEVICE Range outputs_over(int i) const {
    if (adaptive) return scaled(i, output.value, input);
    const int padded = i + padding;
    return {padded < reach() ? 0 : int(stride.divide(padded - reach())) + 1,
            int(min(stride.divide(padded) + 1, output.value))};
  }

  // How many positions the average at output `o` counts.
  OF_DEVICE int averaged(int o) const {
    if (adaptive || !count_padding) {
      const Range range = window_of(o);
      return max(range.end - range.begin, 1);
    }
    return min(window, int(input.value) + 2 * padding - o * int(stride.value));
  }

 private:
  OF_DEVICE int reach() const { return (window - 1) * dilation + 1; }
  // From floor(i * to / from) to ceil((i + 1) * to / from).
  static OF_DEVICE Range scaled(int i, Long to, const Divisor& from) {
    return {int(from.divide(i * to)), int(from.divide((i + 1) * to + from.value - 1))};
  }
#endif
};

struct PoolParams {
  void* result;
  const void* source;  // the input, or for a gradient the output's gradient
  void* indices;
  Long count;     // of packs in the result
  Divisor depth;  // in packs
  PoolAxis rows;
  PoolAxis columns;
  int divisor;
};

#ifdef __CUDACC_RTC__

// The place of a thread's pack in the result, and the way to the same plane and depth in the
// source.
template <int kWidth, bool kGradient>
struct PoolSite {
  int row;
  int column;

  OF_DEVICE explicit PoolSite(const PoolParams& p) {
    Long plane = global_thread();
    const Long lane_group = p.depth.split(plane);
    column = int((kGradient ? p.columns.input : p.columns.output).split(plane));
    row = int((kGradient ? p.rows.input : p.rows.output).split(plane));
    pixel_stride_ = p.depth.value * kWidth;
    row_stride_ = (kGradient ? p.columns.output : p.columns.input).value * pixel_stride_;
    base_ = plane * (kGradient ? p.rows.output : p.rows.input).value * row_stride_ +
            lane_group * kWidth;
  }
  OF_DEVICE Long source(int y, int x) const { return base_ + y * row_stride_ + x * pixel_stride_; }
  OF_DEVICE Long result() const { return global_thread() * kWidth; }

 private:
  Long base_;
  Long row_stride_;
  Long pixel_stride_;
};

template <class T, int kWidth>
OF_DEVICE void store_rounded(void* base, Long offset, const Math<T> (&values)[kWidth]) {
  Pack<T, kWidth> pack;
  unrolled<kWidth>([&](int lane) { pack[lane] = cast<T>(values[lane]); });
  store(base, offset, pack);
}

template <class A>
OF_DEVICE A average_divisor(const PoolParams& p, int row, int column) {
  return p.divisor != 0 ? A(p.divisor) : A(p.rows.averaged(row)) * A(p.columns.averaged(column));
}

template <class T, int kWidth>
OF_KERNEL max_pool(OF_PARAMS PoolParams p) {
  using A = Math<T>;
  if (global_thread() >= p.count) return;
  const PoolSite<kWidth, false> site(p);
  const auto rows = p.rows.window_of(site.row);
  const auto columns = p.columns.window_of(site.column);
  const int width = int(p.columns.input.value);

  A best[kWidth];
  Pack<int, kWidth> where;
  unrolled<kWidth>([&](int lane) {
    best[lane] = lowest<A>();
    where[lane] = rows.begin * width + columns.begin;
  });
  for (int y = rows.begin; y < rows.end; y += p.rows.dilation) {
    for (int x = columns.begin; x < columns.end; x += p.columns.dilation) {
      const auto pack = load<T, kWidth>(p.source, site.source(y, x));
      unrolled<kWidth>([&](int lane) {
        const A value = cast<A>(pack[lane]);
        if (value > best[lane] || math::is_nan(value)) {
          best[lane] = value;
          where[lane] = y * width + x;
        }
      });
    }
  }
  store_rounded<T>(p.result, site.result(), best);
  if (p.indices != nullptr) store(p.indices, site.result(), where);
}

template <class T, int kWidth>
OF_KERNEL max_pool_grad(OF_PARAMS PoolParams p) {
  using A = Math<T>;
  if (global_thread() >= p.count) return;
  const PoolSite<kWidth, true> site(p);
  const auto rows = p.rows.outputs_over(site.row);
  const auto columns = p.columns.outputs_over(site.column);
  const int own = site.row * int(p.columns.input.value) + site.column;

  A total[kWidth] = {};
  for (int y = rows.begin; y < rows.end; ++y) {
    for (int x = columns.begin; x < columns.end; ++x) {
      const auto where = load<int, kWidth>(p.indices, site.source(y, x));
      const auto grad = load<T, kWidth>(p.source, site.source(y, x));
      // A branch here would make the gradient's load wait for the indices'.
      unrolled<kWidth>([&](int lane) {
        const A share = cast<A>(grad[lane]);
        total[lane] += where[lane] == own ? share : A(0);
      });
    }
  }
  store_rounded<T>(p.result, site.result(), total);
}

template <class T, int kWidth>
OF_KERNEL avg_pool(OF_PARAMS PoolParams p) {
  using A = Math<T>;
  if (global_thread() >= p.count) return;
  const PoolSite<kWidth, false> site(p);
  const auto rows = p.rows.window_of(site.row);
  const auto columns = p.columns.window_of(site.column);

  A total[kWidth] = {};
  for (int y = rows.begin; y < rows.end; ++y) {
    for (int x = columns.begin; x < columns.end; ++x) {
      const auto pack = load<T, kWidth>(p.source, site.source(y, x));
      unrolled<kWidth>([&](int lane) { total[lane] += cast<A>(pack[lane]); });
    }
  }
  const A divisor = average_divisor<A>(p, site.row, site.column);
  unrolled<kWidth>([&](int lane) { total[lane] /= divisor; });
  store_rounded<T>(p.result, site.result(), total);
}

template <class T, int kWidth>
OF_KERNEL avg_pool_grad(OF_PARAMS PoolParams p) {
  using A = Math<T>;
  if (global_thread() >= p.count) return;
  const PoolSite<kWidth, true> site(p);
  const auto rows = p.rows.outputs_over(site.row);
  const auto columns = p.columns.outputs_over(site.column);

  A total[kWidth] = {};
  for (int y = rows.begin; y < rows.end; ++y) {
    for (int x = columns.begin; x < columns.end; ++x) {
      const auto grad = load<T, kWidth>(p.source, site.source(y, x));
      const A divisor = average_divisor<A>(p, y, x);
      unrolled<kWidth>([&](int lane) { total[lane] += cast<A>(grad[lane]) / divisor; });
    }
  }
  store_rounded<T>(p.result, site.result(), total);
}

#endif

}  // namespace oneflow::cuda
