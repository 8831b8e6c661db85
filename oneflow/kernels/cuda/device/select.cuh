#pragma once

// Picks the elements that a sort would put first, without sorting. A block holds a chunk of a row
// in its registers, and finds the last of the chosen bit by bit, by counting those that reach each
// guess. The chosen are written in their old order, so that a stable sort of them is still stable.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

inline constexpr int kSelectItems = 16;
inline constexpr int kSelectChunk = kSelectItems * kThreads;

struct SelectParams {
  void* values;  // [rows, chunks, kept]
  Long* indices;
  const void* input;
  const Long* input_indices;  // null if they are the positions
  Long length;
  Divisor chunks;  // of nearly equal lengths
  int kept;
  bool descending;
};

#ifdef __CUDACC_RTC__

// An unsigned number in the value's order. NaN is largest, and the two zeros are equal.
template <class Key, class T>
OF_DEVICE Key key_of(T value) {
  constexpr Key kSign = Key(1) << (8 * sizeof(Key) - 1);
  if (value != value) return ~Key(0);
  if (value == 0) return kSign;
  Key bits;
  memcpy(&bits, &value, sizeof(bits));
  return kIsFloating<T> && value < 0 ? ~bits : bits ^ kSign;
}

template <class T>
OF_KERNEL select_first(OF_PARAMS SelectParams p) {
  using Key = Choose<sizeof(Math<T>) == 4, unsigned, unsigned long long>;
  Long row = blockIdx.x;
  const Long chunk = p.chunks.split(row);
  const Long first = chunk * p.length / p.chunks.value + threadIdx.x * kSelectItems;
  const Long held = (chunk + 1) * p.length / p.chunks.value - first;
  const Long start = row * p.length + first;
  // A guess is never 0, so no key past the end reaches one.
  Key keys[kSelectItems] = {};
  unrolled<kSelectItems>([&](int k) {
    if (k < held) keys[k] = key_of<Key>(read<T>(p.input, start + k)) ^ (p.descending ? 0 : ~Key(0));
  });

  const Team block{kThreads, 1};
  const auto add = [](int a, int b) { return a + b; };
  Key last = 0;
#pragma unroll 1
  for (Key bit = Key(1) << (8 * sizeof(Key) - 1); bit != 0; bit >>= 1) {
    int reached = 0;
    unrolled<kSelectItems>([&](int k) { reached += keys[k] >= (last | bit); });
    if (block.reduce(reached, add) >= p.kept) last |= bit;
  }

  // Counts of the keys above the last, and in the upper half of those equal to it.
  const auto count_of = [&](int k) {
    return k >= held ? 0 : keys[k] > last ? 1 : (keys[k] == last) << 16;
  };
  __shared__ int counts[kThreads];
  int own = 0;
  unrolled<kSelectItems>([&](int k) { own += count_of(k); });
  counts[threadIdx.x] = own;
  const int equal_wanted = p.kept - (block.reduce(own, add) & 0xffff);
  if (own == 0) return;
  int before = 0;
  for (int thread = 0; thread < threadIdx.x; ++thread) before += counts[thread];
  unrolled<kSelectItems>([&](int k) {
    const int count = count_of(k);
    if (count == 1 || (count != 0 && before >> 16 < equal_wanted)) {
      const Long place =
          Long(blockIdx.x) * p.kept + (before & 0xffff) + min(before >> 16, equal_wanted);
      static_cast<T*>(p.values)[place] = static_cast<const T*>(p.input)[start + k];
      p.indices[place] = p.input_indices == nullptr ? first + k : p.input_indices[start + k];
    }
    before += count;
  });
}

#endif

}  // namespace oneflow::cuda
