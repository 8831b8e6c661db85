#pragma once

// Reduces segments of the middle axis of [outer, length, inner], reading the input once. With one
// thread to a result, neighbouring threads read neighbouring columns. Where the columns are too few
// for that, a warp shares a result and its threads read neighbouring rows.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/combine.cuh"
#endif

namespace oneflow::cuda {

struct SegmentParams {
  void* output;
  const void* input;
  const Long* offsets;
  Long results;
  Long length;
  Divisor segments;
  Divisor inner;
  double initial;
  double empty;
  bool mean;
};

#ifdef __CUDACC_RTC__

template <class T, int kOp, int kSharers>
OF_KERNEL reduce_segments(OF_PARAMS SegmentParams p) {
  const Long result = global_thread() / kSharers;
  const int sharer = threadIdx.x % kSharers;
  if (result >= p.results) return;
  Long number = result;
  const Long column = p.inner.split(number);
  const Long plane = p.segments.divide(number);
  const Long begin = p.offsets[number + plane];
  const Long end = p.offsets[number + plane + 1];

  const Combine<kOp, double> combine;
  double total = sharer == 0 ? p.initial : combine.identity();
  for (Long row = begin + sharer; row < end; row += kSharers)
    total = combine(total, read<T>(p.input, (plane * p.length + row) * p.inner.value + column));
  for (int distance = kSharers / 2; distance > 0; distance /= 2)
    total = combine(total, __shfl_xor_sync(0xffffffffU, total, distance));
  if (p.mean) total /= double(end - begin);
  if (sharer == 0) write<T>(p.output, result, end > begin ? total : p.empty);
}

#endif

}  // namespace oneflow::cuda
