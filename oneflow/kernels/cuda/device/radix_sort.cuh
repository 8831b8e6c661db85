#pragma once

// A stable radix sort of rows, a byte at a time from the lowest. A block orders a tile by one digit
// in shared memory. Rows that fit a tile go through all their digits there, and so are read and
// written once. For longer ones each digit takes two launches with a scan between them: the first
// counts each tile's digits, and the second moves the tile's elements, in runs of equal digits.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/keys.cuh"
#include "oneflow/kernels/cuda/device/prefix.cuh"
#endif

namespace oneflow::cuda {

inline constexpr int kRadixItems = 16;
inline constexpr int kRadixTile = kRadixItems * kThreads;

struct SortTilesParams {
  void* values;
  Long* indices;
  const void* input;
  const Long* input_indices;  // null if they are the positions
  Long rows;
  Divisor length;
  Long kept;          // of each row
  int rows_per_tile;  // at most 256
  bool descending;
};

struct RadixRows {
  void* values;
  void* indices;
};

struct RadixParams {
  RadixRows input;   // without indices, they are the positions
  RadixRows result;  // without indices, none are moved
  // The passes before the last write these in turn, and the one just before it writes the second.
  RadixRows turns[2];
  // Optional: the least and the greatest element. Only the bytes of their distance take a pass,
  // which for indices and labels is a few of the eight.
  const void* ends;
  // [rows, tiles, 256]: the counts of the digits, and once scanned their sums up to each tile.
  Long* counts;
  Long length;
  Long kept;
  Divisor tiles;
  int byte;
  bool descending;
  bool has_wide_turns;  // their indices have 64 bits and not 32
};

#ifdef __CUDACC_RTC__

// A warp holds a stretch of the tile, of which its k-th items are neighbours.
OF_DEVICE int slot_of(int k) {
  return (int(threadIdx.x) / kWarpSize * kRadixItems + k) * kWarpSize + threadIdx.x % kWarpSize;
}

// Sets order[i] to the label of the slot that a stable sort by digit puts at i, for the first
// `held` slots. describe(slot, label) returns a slot's digit. Returns where the digit threadIdx.x
// starts.
template <class Describe>
OF_DEVICE int order_by_digit(unsigned short* order, int held, Describe describe) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ unsigned short counts[kWarps][kThreads];
  unrolled<kWarps>([&](int warp) { counts[warp][threadIdx.x] = 0; });
  __syncthreads();

  unsigned short* own = counts[threadIdx.x / kWarpSize];
  // The label, the digit, and the rank among the warp's equal digits: 12, 8 and 9 bits.
  unsigned items[kRadixItems];
  unrolled<kRadixItems>([&](int k) {
    const bool present = slot_of(k) < held;
    unsigned peers = __ballot_sync(kWholeWarp, present);
    if (peers == 0) return;
    int label = 0;
    const int digit = present ? describe(slot_of(k), label) : 0;
    unrolled<8>([&](int bit) {
      const bool set = (digit >> bit & 1) != 0;
      peers &= __ballot_sync(kWholeWarp, set) ^ (set ? 0 : kWholeWarp);
    });
    const int earlier = own[digit];
    const int ahead = __popc(peers & lanes_below());
    __syncwarp();
    if (present && ahead == 0) own[digit] = earlier + __popc(peers);
    __syncwarp();
    items[k] = label << 17 | digit << 9 | (earlier + ahead);
  });
  __syncthreads();

  int total = 0;
  unrolled<kWarps>([&](int warp) { total += counts[warp][threadIdx.x]; });
  const int start = sum_over_block(total).before;
  int next = start;
  unrolled<kWarps>([&](int warp) {
    const int count = counts[warp][threadIdx.x];
    counts[warp][threadIdx.x] = next;
    next += count;
  });
  __syncthreads();
  unrolled<kRadixItems>([&](int k) {
    if (slot_of(k) < held) order[own[items[k] >> 9 & 0xff] + (items[k] & 0x1ff)] = items[k] >> 17;
  });
  __syncthreads();
  return start;
}

// Calls visit(i) for the thread's share of [0, held), such that a warp's are neighbours.
template <class Visit>
OF_DEVICE void across_tile(int held, Visit visit) {
  unrolled<kRadixItems>([&](int k) {
    const int i = k * kThreads + threadIdx.x;
    if (i < held) visit(i);
  });
}

// Several rows of a tile are sorted as one, and then once more by their number.
template <class T>
OF_KERNEL sort_tiles(OF_PARAMS SortTilesParams p) {
  __shared__ T values[kRadixTile];
  __shared__ unsigned short order[kRadixTile];
  const Long first_row = Long(blockIdx.x) * p.rows_per_tile;
  const Long start = first_row * p.length.value;
  const int held = int(min(Long(p.rows_per_tile), p.rows - first_row) * p.length.value);
  across_tile(held, [&](int i) {
    values[i] = static_cast<const T*>(p.input)[start + i];
    order[i] = i;
  });
  const int passes = int(sizeof(T)) + (held > p.length.value ? 1 : 0);
#pragma unroll 1
  for (int pass = 0; pass < passes; ++pass) {
    order_by_digit(order, held, [&](int slot, int& source) {
      source = order[slot];
      if (pass == sizeof(T)) return int(p.length.divide(source));
      return digit_of(key_of(values[source], p.descending), pass);
    });
  }
  across_tile(held, [&](int i) {
    Long row = i;
    const Long place = p.length.split(row);
    if (place >= p.kept) return;
    const int source = order[i];
    const Long to = (first_row + row) * p.kept + place;
    static_cast<T*>(p.values)[to] = values[source];
    p.indices[to] = p.input_indices != nullptr ? p.input_indices[start + source]
                                               : source - row * p.length.value;
  });
}

// Of an address that is chosen at run time, the compiler would fear that it is in shared memory,
// and so have one load under way at a time.
template <class T>
OF_DEVICE T* in_device_memory(void* address) {
  __builtin_assume(__isGlobal(address));
  return static_cast<T*>(address);
}

// A block's part in the pass for one byte.
template <class T>
struct RadixTile {
  const RadixParams& p;
  Long row;
  Long first;  // in the row
  Long start;  // in the input
  int held;
  Key<T> least = 0;
  int passes_left;  // after this one; negative if it is not needed

  OF_DEVICE explicit RadixTile(const RadixParams& given) : p(given), row(blockIdx.x) {
    first = p.tiles.split(row) * kRadixTile;
    start = row * p.length + first;
    held = int(min(Long(kRadixTile), p.length - first));
    int last = int(sizeof(T)) - 1;
    if (p.ends != nullptr) {
      const T* ends = static_cast<const T*>(p.ends);
      least = key_of(ends[p.descending ? 1 : 0], p.descending);
      const Key<T> span = key_of(ends[p.descending ? 0 : 1], p.descending) - least;
      while (last > 0 && digit_of(span, last) == 0) --last;
    }
    passes_left = last - p.byte;
  }

  OF_DEVICE RadixRows source() const {
    return p.byte == 0 ? p.input : p.turns[(passes_left + 1) % 2];
  }
  OF_DEVICE RadixRows target() const {
    return passes_left == 0 ? p.result : p.turns[passes_left % 2];
  }
  OF_DEVICE int digit(T element) const {
    return digit_of(key_of(element, p.descending) - least, p.byte);
  }
};

template <class T>
OF_KERNEL count_digits(OF_PARAMS RadixParams p) {
  __shared__ unsigned counts[kThreads];
  const RadixTile<T> tile(p);
  if (tile.passes_left < 0) return;
  const T* const input = in_device_memory<T>(tile.source().values);
  counts[threadIdx.x] = 0;
  int digits[kRadixItems];
  unrolled<kRadixItems>([&](int k) {
    const int i = min(k * kThreads + int(threadIdx.x), tile.held - 1);
    digits[k] = tile.digit(input[tile.start + i]);
  });
  __syncthreads();
  unrolled<kRadixItems>([&](int k) {
    if (k * kThreads + int(threadIdx.x) < tile.held) atomicAdd(&counts[digits[k]], 1U);
  });
  __syncthreads();
  p.counts[global_thread()] = counts[threadIdx.x];
}

template <class T>
__global__ __launch_bounds__(kThreads, 3) void move_by_digit(OF_PARAMS RadixParams p) {
  // It holds the values, and then their indices if those are narrow.
  __shared__ Choose<sizeof(T) == 8, Long, unsigned> buffer[kRadixTile];
  __shared__ unsigned short order[kRadixTile];
  // By digit, from a place in the ordered tile to one in the row.
  __shared__ Long shifts[kThreads];
  const RadixTile<T> tile(p);
  if (tile.passes_left < 0) return;
  const RadixRows from = tile.source();
  const RadixRows to = tile.target();
  const Long kept = tile.passes_left == 0 ? p.kept : p.length;
  T* const values = reinterpret_cast<T*>(buffer);
  across_tile(tile.held,
              [&](int i) { values[i] = in_device_memory<T>(from.values)[tile.start + i]; });
  const Long in_row = p.counts[((tile.row + 1) * p.tiles.value - 1) * kThreads + threadIdx.x];
  shifts[threadIdx.x] = tile.first == 0 ? 0 : p.counts[global_thread() - kThreads];
  const int start = order_by_digit(order, tile.held, [&](int slot, int& source) {
    source = slot;
    return tile.digit(values[slot]);
  });
  shifts[threadIdx.x] += sum_over_block(in_row).before - start;
  __syncthreads();

  int digits[kRadixItems];
  unrolled<kRadixItems>([&](int k) {
    const int i = k * kThreads + threadIdx.x;
    if (i >= tile.held) return;
    const T value = values[order[i]];
    digits[k] = tile.digit(value);
    const Long place = shifts[digits[k]] + i;
    if (place < kept) in_device_memory<T>(to.values)[tile.row * kept + place] = value;
  });
  if (to.indices == nullptr) return;
  __syncthreads();

  unsigned* const narrow = reinterpret_cast<unsigned*>(buffer);
  const bool reads_wide = from.indices != nullptr && (p.byte == 0 || p.has_wide_turns);
  const bool reads_narrow = from.indices != nullptr && !reads_wide;
  across_tile(reads_narrow ? tile.held : 0,
              [&](int i) { narrow[i] = in_device_memory<unsigned>(from.indices)[tile.start + i]; });
  __syncthreads();
  unrolled<kRadixItems>([&](int k) {
    const int i = k * kThreads + threadIdx.x;
    if (i >= tile.held) return;
    const Long place = shifts[digits[k]] + i;
    if (place >= kept) return;
    const int source = order[i];
    Long index = reads_narrow ? narrow[source] : tile.first + source;
    if (reads_wide) index = in_device_memory<Long>(from.indices)[tile.start + source];
    if (tile.passes_left == 0 || p.has_wide_turns) {
      in_device_memory<Long>(to.indices)[tile.row * kept + place] = index;
    } else {
      in_device_memory<unsigned>(to.indices)[tile.row * kept + place] = unsigned(index);
    }
  });
}

#endif

}  // namespace oneflow::cuda
