#pragma once

// Threads of a block that work together on one run of elements.

#include "oneflow/kernels/cuda/device/launch.cuh"

namespace oneflow::cuda {

// A block holds kThreads / size teams. Members are `stride` threads apart: 1 where a run's elements
// are adjacent in memory, and kThreads / size where neighbouring runs are. Either way, neighbouring
// threads read neighbouring addresses. Both numbers are powers of two.
struct Team {
  int size;
  int stride;

#ifdef __CUDACC_RTC__
  OF_DEVICE int member() const { return divide(threadIdx.x, stride) & (size - 1); }
  // Which team of the grid's row the thread is in.
  OF_DEVICE Long index() const {
    const int thread = threadIdx.x;
    return Long(blockIdx.x) * divide(kThreads, size) +
           (stride == 1 ? divide(thread, size) : thread & (stride - 1));
  }

  // Combines the members' values in a fixed order. Every thread of the block calls it. All members
  // get the same bits if `combine` is commutative, or if the team spans several warps.
  template <class T, class Combine>
  OF_DEVICE T reduce(T value, Combine combine) const {
    const int span = size * stride;
    for (int step = stride; step < span && step < kWarpSize; step *= 2) {
      value = combine(value, exchange(value, step));
    }
    if (span <= kWarpSize || size == 1) return value;

    __shared__ T slots[kThreads];
    slots[threadIdx.x] = value;
    __syncthreads();
    const int leader = threadIdx.x & ~(span - stride);
    const int step = stride > kWarpSize ? stride : kWarpSize;
    value = slots[leader];
    for (int i = step; i < span; i += step) value = combine(value, slots[leader + i]);
    // The next call writes the same slots.
    __syncthreads();
    return value;
  }

 private:
  static OF_DEVICE int divide(int n, int power_of_two) { return n >> (31 - __clz(power_of_two)); }

  template <class T>
  static OF_DEVICE T exchange(T value, int lane_mask) {
    static_assert(sizeof(T) % 4 == 0);
    unsigned words[sizeof(T) / 4];
    memcpy(words, &value, sizeof(T));
#pragma unroll
    for (unsigned& word : words) word = __shfl_xor_sync(0xffffffffU, word, lane_mask);
    memcpy(&value, words, sizeof(T));
    return value;
  }
#endif
};

// How runs of one length are shared out. A team takes one chunk of one run: the run from
// blockIdx.x and the chunk from blockIdx.y.
struct Runs {
  Long count;
  Long length;
  Long chunk;
  int chunks;
  Team team;

#ifdef __CUDACC_RTC__
  OF_DEVICE bool active() const { return team.index() < count; }
  OF_DEVICE Long begin() const { return blockIdx.y * chunk; }
  // A team past the last run gets nothing to read, but stays for the block's barriers.
  OF_DEVICE Long end() const { return active() ? min(begin() + chunk, length) : 0; }
#endif
};

#ifdef __CUDACC_RTC__
// Where a run along the middle axis of a contiguous [outer, length, inner] starts.
OF_DEVICE Long run_start(Long run, Long length, const Divisor& inner) {
  const Long column = inner.split(run);
  return run * length * inner.value + column;
}
#endif

}  // namespace oneflow::cuda
