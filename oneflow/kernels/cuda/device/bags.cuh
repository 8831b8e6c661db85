#pragma once

// Reduces bags of rows. A block takes 32 columns of a few bags, so a warp reads neighbouring
// elements of one row. A short bag is one warp's. A long one, such as the uses of a frequent word
// in the table's gradient, is shared by all the warps, whose parts are then merged in their order.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

inline constexpr int kBagWarps = kThreads / kWarpSize;
inline constexpr int kLongBag = 32;

struct BagParams {
  void* output;
  const void* table;
  const Long* entries;
  const Long* offsets;
  const void* factors;  // may be null
  Long bags;
  Long width;
  Long skipped;
  Divisor strips;  // of a row
  int bags_per_block;
  bool mean;
};

#ifdef __CUDACC_RTC__

// A sum and the number of its terms, or the greatest value and its entry, which is -1 for none.
template <class T, bool kWinner>
struct BagPart {
  Math<T> value;
  Long tag;

  OF_DEVICE void merge(const BagPart& other) {
    if constexpr (kWinner) {
      const bool was_nan = math::is_nan(value);
      const bool is_nan = math::is_nan(other.value);
      const bool ties = other.value == value || (was_nan && is_nan);
      const bool wins = ties ? other.tag < tag : is_nan || other.value > value;
      if (other.tag >= 0 && (tag < 0 || wins)) *this = other;
    } else {
      value += other.value;
      tag += other.tag;
    }
  }

  static OF_DEVICE BagPart of(const BagParams& p, Long begin, Long end, int step, Long column) {
    BagPart part{0, kWinner ? -1 : 0};
    if (column >= p.width) return part;
#pragma unroll 4
    for (Long entry = begin; entry < end; entry += step) {
      const Long row = p.entries[entry];
      Math<T> value = read<T>(p.table, row * p.width + column);
      if (p.factors != nullptr) value *= read<Math<T>>(p.factors, entry);
      if (row != p.skipped) part.merge({value, kWinner ? entry : 1});
    }
    return part;
  }

  OF_DEVICE void finish(const BagParams& p, Long bag, Long column) const {
    if (column >= p.width) return;
    if constexpr (kWinner) {
      write<Long>(p.output, bag * p.width + column, tag < 0 ? tag : p.entries[tag]);
    } else {
      write<T>(p.output, bag * p.width + column, p.mean && tag > 1 ? value / tag : value);
    }
  }
};

template <class T, bool kWinner>
OF_KERNEL reduce_bags(OF_PARAMS BagParams p) {
  using Part = BagPart<T, kWinner>;
  __shared__ Part parts[kThreads];
  const int warp = threadIdx.x / kWarpSize;
  Long group = blockIdx.x;
  const Long column = p.strips.split(group) * kWarpSize + threadIdx.x % kWarpSize;
  const Long first = group * p.bags_per_block;
  const Long last = min(first + p.bags_per_block, p.bags);

  if (const Long bag = first + warp; bag < last) {
    const Long begin = p.offsets[bag];
    const Long end = p.offsets[bag + 1];
    if (end - begin <= kLongBag) Part::of(p, begin, end, 1, column).finish(p, bag, column);
  }
  // The whole block takes the same turns here, as its barriers need.
  for (Long bag = first; bag < last; ++bag) {
    const Long begin = p.offsets[bag];
    const Long end = p.offsets[bag + 1];
    if (end - begin <= kLongBag) continue;
    Part part = Part::of(p, begin + warp, end, kBagWarps, column);
    parts[threadIdx.x] = part;
    __syncthreads();
    if (warp == 0) {
      for (int i = threadIdx.x + kWarpSize; i < kThreads; i += kWarpSize) part.merge(parts[i]);
      part.finish(p, bag, column);
    }
    __syncthreads();
  }
}

#endif

}  // namespace oneflow::cuda
