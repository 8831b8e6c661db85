#pragma once

// Listing a mask's true elements, binary searches, and histograms.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#include "oneflow/kernels/cuda/device/prefix.cuh"
#include "oneflow/kernels/search_math.h"
#endif

namespace oneflow::cuda {

inline constexpr int kMaskItems = 16;
// A block counts up to this many bins in shared memory.
inline constexpr int kSharedBins = 8192;

struct NonzeroParams {
  void* output;  // null in the launch that counts
  const bool* mask;
  const void* source;  // if its elements are packed, and not their coordinates
  Long* counts;        // for each block; once scanned, up to it
  Long count;
  Long rows;
  Long row_stride;
  Long column_stride;
  int rank;
  Divisor sizes[Layout<1>::kMaxRank];
};

struct SearchParams {
  void* places;
  const void* sequences;
  const void* values;
  Long total;
  Divisor count;
  Long length;
  bool right;
  bool narrow;
};

struct HistogramParams {
  unsigned long long* counts;
  const void* values;
  const double* range;  // null if the values are the bins
  Long count;
  Long bins;
};

#ifdef __CUDACC_RTC__

// A warp takes a stretch of the mask, and its ballots give each true element its row.
template <int kBytes>
OF_KERNEL list_nonzero(OF_PARAMS NonzeroParams p) {
  const int lane = threadIdx.x % kWarpSize;
  const Long first = (global_thread() - lane) * kMaskItems + lane;
  bool flags[kMaskItems];
  int own = 0;
  unrolled<kMaskItems>([&](int k) {
    flags[k] = first + k * kWarpSize < p.count && p.mask[first + k * kWarpSize];
    own += flags[k] ? 1 : 0;
  });
  const Prefix<int> prefix = sum_over_block(own);
  if (p.output == nullptr) {
    if (threadIdx.x == 0) p.counts[blockIdx.x] = prefix.total;
    return;
  }
  Long next = value_of_lane(prefix.before, 0) + (blockIdx.x == 0 ? 0 : p.counts[blockIdx.x - 1]);
  unrolled<kMaskItems>([&](int k) {
    const unsigned lanes = __ballot_sync(kWholeWarp, flags[k]);
    const Long row = next + __popc(lanes & lanes_below());
    next += __popc(lanes);
    if (!flags[k] || row >= p.rows) return;
    if constexpr (kBytes != 0) {
      using Element = Pack<unsigned char, kBytes>;
      static_cast<Element*>(p.output)[row] =
          static_cast<const Element*>(p.source)[first + k * kWarpSize];
      return;
    }
    Long* const coordinates = static_cast<Long*>(p.output) + row * p.row_stride;
    Long rest = first + k * kWarpSize;
#pragma unroll 1
    for (int axis = p.rank - 1; axis > 0; --axis)
      coordinates[axis * p.column_stride] = p.sizes[axis].split(rest);
    coordinates[0] = rest;
  });
}

template <class T>
OF_KERNEL search_sorted(OF_PARAMS SearchParams p) {
  const Long i = global_thread();
  if (i >= p.total) return;
  const T* sequence = static_cast<const T*>(p.sequences) + p.count.divide(i) * p.length;
  const Long place = search::place_of(read<T>(p.values, i), p.length, p.right,
                                      [=](Long k) { return read<T>(sequence, k); });
  if (p.narrow) {
    write<int>(p.places, i, place);
  } else {
    write<Long>(p.places, i, place);
  }
}

// A block takes fewer than 2^32 values. With few bins it counts by itself, and adds them at its
// end.
template <class T>
OF_KERNEL histogram(OF_PARAMS HistogramParams p) {
  using Real = Choose<kIsFloating<T>, Math<T>, double>;
  constexpr int kInFlight = 4;
  __shared__ unsigned own[kSharedBins];
  const int shared = p.bins <= kSharedBins ? int(p.bins) : 0;
  for (int bin = threadIdx.x; bin < shared; bin += kThreads) own[bin] = 0;
  __syncthreads();
  const Real low = p.range == nullptr ? 0 : Real(p.range[0]);
  const Real high = p.range == nullptr ? 0 : Real(p.range[1]);
  const Long step = Long(gridDim.x) * kThreads;
  for (Long first = global_thread(); first < p.count; first += kInFlight * step) {
    Math<T> values[kInFlight];
    unrolled<kInFlight>(
        [&](int k) { values[k] = read<T>(p.values, min(first + k * step, p.count - 1)); });
    unrolled<kInFlight>([&](int k) {
      const Long bin =
          p.range == nullptr ? Long(values[k]) : search::bin_of(Real(values[k]), low, high, p.bins);
      if (first + k * step >= p.count || bin < 0 || bin >= p.bins) return;
      if (shared != 0) {
        atomicAdd(&own[bin], 1U);
      } else {
        atomicAdd(p.counts + bin, 1ULL);
      }
    });
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < shared; bin += kThreads) {
    if (own[bin] != 0) atomicAdd(p.counts + bin, (unsigned long long)own[bin]);
  }
}

#endif

}  // namespace oneflow::cuda
