#pragma once

// Copies each row's overlapping windows side by side, filling up with zeros.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

// The source is contiguous [rows, row_length], and the target
// [rows / stacked, windows, stacked, packs of a window].
struct SpreadWindowsParams {
  void* target;
  const void* source;
  Long packs;  // in all
  Divisor window_packs;
  Divisor stacked;
  Divisor windows;
  Long row_length;
  Long first;  // where the first window starts, which may be before its row
  Long step;
  int window_length;
};

#ifdef __CUDACC_RTC__

// A thread writes one pack. Its reads are single elements, which its neighbours keep in the cache.
template <class T>
OF_KERNEL spread_windows(OF_PARAMS SpreadWindowsParams p) {
  constexpr int kWidth = kPackBytes / sizeof(T);
  Long row = global_thread();
  if (row >= p.packs) return;
  const int within = int(p.window_packs.split(row)) * kWidth;
  const Long in_stack = p.stacked.split(row);
  const Long column = p.first + p.windows.split(row) * p.step + within;
  row = row * p.stacked.value + in_stack;
  const T* source = static_cast<const T*>(p.source) + row * p.row_length + column;
  const int begin = int(min(max(-column, 0LL), Long(kWidth)));
  const int end = int(max(min(p.row_length - column, Long(p.window_length - within)), 0LL));
  Pack<T, kWidth> pack;
  unrolled<kWidth>(
      [&](int lane) { pack[lane] = lane >= begin && lane < end ? source[lane] : T(0); });
  store(p.target, global_thread() * kWidth, pack);
}

#endif

}  // namespace oneflow::cuda
