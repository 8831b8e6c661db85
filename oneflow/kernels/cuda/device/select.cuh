#pragma once

// Finds elements by their rank, without sorting. A block narrows down the key at a rank a byte at a
// time from the highest, by counting the digits of the keys that still match.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/keys.cuh"
#include "oneflow/kernels/cuda/device/prefix.cuh"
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

struct PickParams {
  void* values;  // [rows, kept]
  Long* indices;
  const void* input;
  Runs rows;
  int kept;
  bool descending;
};

struct SelectRankParams {
  Long* indices;
  const Long* ranks;
  const void* input;
  Long length;
};

#ifdef __CUDACC_RTC__

template <class T>
struct Ranked {
  Key<T> key;
  int rank;    // among the equal keys
  int equals;  // how many those are
};

// for_each_key(visit) calls visit(key) for the thread's share of the keys.
template <class T, class ForEachKey>
OF_DEVICE Ranked<T> key_at_rank(int rank, ForEachKey for_each_key) {
  __shared__ unsigned counts[kThreads];
  __shared__ int chosen[3];
  Ranked<T> found{0, rank, 0};
  Key<T> known = 0;
#pragma unroll 1
  for (int byte = int(sizeof(T)) - 1; byte >= 0; --byte) {
    counts[threadIdx.x] = 0;
    __syncthreads();
    for_each_key([&](Key<T> key) {
      if ((key & known) == found.key) atomicAdd(&counts[digit_of(key, byte)], 1U);
    });
    __syncthreads();
    const int count = counts[threadIdx.x];
    const int before = sum_over_block(count).before;
    if (before <= found.rank && found.rank - before < count) {
      chosen[0] = threadIdx.x;
      chosen[1] = before;
      chosen[2] = count;
    }
    __syncthreads();
    found = {found.key | Key<T>(chosen[0]) << 8 * byte, found.rank - chosen[1], chosen[2]};
    known |= Key<T>(0xff) << 8 * byte;
  }
  return found;
}

// Picks the elements of a chunk that a sort would put first. The chunk stays in registers. The
// chosen are written in their old order, so that a stable sort of them is still stable.
template <class T>
OF_KERNEL select_first(OF_PARAMS SelectParams p) {
  Long row = blockIdx.x;
  const Long chunk = p.chunks.split(row);
  const Long begin = chunk * p.length / p.chunks.value;
  const int size = int((chunk + 1) * p.length / p.chunks.value - begin);
  const int share = (size + kThreads - 1) / kThreads;
  const int held = min(share, size - int(threadIdx.x) * share);
  const Long first = begin + threadIdx.x * share;
  const Long start = row * p.length + first;
  Key<T> keys[kSelectItems];
  unrolled<kSelectItems>([&](int k) {
    if (k < held) keys[k] = key_of(static_cast<const T*>(p.input)[start + k], p.descending);
  });
  const Ranked<T> last = key_at_rank<T>(p.kept - 1, [&](auto visit) {
    unrolled<kSelectItems>([&](int k) {
      if (k < held) visit(keys[k]);
    });
  });

  // Counts of the keys below the last, and in the upper half of those equal to it.
  const auto count_of = [&](int k) {
    return k >= held ? 0 : keys[k] < last.key ? 1 : (keys[k] == last.key) << 16;
  };
  int own = 0;
  unrolled<kSelectItems>([&](int k) { own += count_of(k); });
  int before = sum_over_block(own).before;
  if (own == 0) return;
  unrolled<kSelectItems>([&](int k) {
    const int count = count_of(k);
    if (count == 1 || (count != 0 && before >> 16 <= last.rank)) {
      const Long place =
          Long(blockIdx.x) * p.kept + (before & 0xffff) + min(before >> 16, last.rank + 1);
      static_cast<T*>(p.values)[place] = static_cast<const T*>(p.input)[start + k];
      p.indices[place] = p.input_indices == nullptr ? first + k : p.input_indices[start + k];
    }
    before += count;
  });
}

// For a few places of short rows, as in choosing experts. A team holds a row in its registers, and
// takes out the first that is left, again and again.
template <class T>
OF_KERNEL pick_first(OF_PARAMS PickParams p) {
  struct Entry {
    Key<T> key;
    int index;
  };
  constexpr Entry kNone{~Key<T>(0), 0x7fffffff};
  const auto earlier = [](const Entry& a, const Entry& b) {
    return a.key < b.key || (a.key == b.key && a.index < b.index) ? a : b;
  };
  const Team& team = p.rows.team;
  const int member = team.member();
  const int length = int(p.rows.length);
  const T* row = static_cast<const T*>(p.input) + (p.rows.active() ? team.index() : 0) * length;
  Entry held[kSelectItems];
  unrolled<kSelectItems>([&](int k) {
    const int index = member + k * team.size;
    held[k] = {key_of(row[min(index, length - 1)], p.descending), index};
  });
  unrolled<kSelectItems>([&](int k) {
    if (held[k].index >= length) held[k] = kNone;
  });
  for (int place = 0; place < p.kept; ++place) {
    Entry first = held[0];
    unrolled<kSelectItems - 1>([&](int k) { first = earlier(first, held[k + 1]); });
    first = team.reduce(first, earlier);
    unrolled<kSelectItems>([&](int k) {
      if (held[k].index == first.index) held[k] = kNone;
    });
    if (!p.rows.active() || member != (place & (team.size - 1))) continue;
    static_cast<T*>(p.values)[team.index() * p.kept + place] = row[first.index];
    p.indices[team.index() * p.kept + place] = first.index;
  }
}

// A block takes a row, and reads it once for each byte, mostly from the cache.
template <class T>
OF_KERNEL select_rank(OF_PARAMS SelectRankParams p) {
  constexpr int kInFlight = 4;
  const T* row = static_cast<const T*>(p.input) + blockIdx.x * p.length;
  const auto for_each = [&](auto visit) {
    for (Long first = threadIdx.x; first < p.length; first += kInFlight * kThreads) {
      T elements[kInFlight];
      unrolled<kInFlight>(
          [&](int k) { elements[k] = row[min(first + k * kThreads, p.length - 1)]; });
      unrolled<kInFlight>([&](int k) {
        if (first + k * kThreads < p.length)
          visit(key_of(elements[k], false), first + k * kThreads);
      });
    }
  };
  const Ranked<T> found = key_at_rank<T>(int(p.ranks[blockIdx.x]), [&](auto visit) {
    for_each([&](Key<T> key, Long) { visit(key); });
  });
  if (found.equals == 1) {
    for_each([&](Key<T> key, Long index) {
      if (key == found.key) p.indices[blockIdx.x] = index;
    });
    return;
  }
  // Each warp counts the equal keys in its stretch, and the one that holds the rank looks again.
  const Long stretch = (p.length + kThreads - 1) / kThreads * kWarpSize;
  const Long begin = threadIdx.x / kWarpSize * stretch + threadIdx.x % kWarpSize;
  const auto matches = [&](Long i) { return i < p.length && key_of(row[i], false) == found.key; };
  int own = 0;
  for (Long i = begin; i < begin + stretch; i += kWarpSize) own += matches(i) ? 1 : 0;
  int before = value_of_lane(sum_over_block(own).before, 0);
  for (Long i = begin; i < begin + stretch && before <= found.rank; i += kWarpSize) {
    const bool match = matches(i);
    const unsigned lanes = __ballot_sync(kWholeWarp, match);
    if (match && before + __popc(lanes & lanes_below()) == found.rank) p.indices[blockIdx.x] = i;
    before += __popc(lanes);
  }
}

#endif

}  // namespace oneflow::cuda
