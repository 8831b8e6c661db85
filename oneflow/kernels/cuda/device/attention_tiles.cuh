#pragma once

// What the attention kernels share: their parameters, and how they see a head, a mask and dropout.
//
// A block works on one head of the keys. The query heads that share it are interleaved into one
// list of rows, query by query, so the keys and values are read once for all of them, and a single
// query still fills a tile with as many rows as it has heads.
//
// A block owns kOwnRows rows of one side, 16 for each warp, and streams the other side past them
// through two buffers: one is filled while the other is used.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/tile.cuh"
#include "oneflow/kernels/philox.h"
#endif

namespace oneflow::cuda {

inline constexpr int kAttentionThreads = 128;
inline constexpr int kOwnRows = kAttentionThreads / kWarpSize * 16;
// Heads are padded to a multiple of this.
inline constexpr int kHeadUnit = 32;

// How many rows are streamed at a time. `item` is the size of an element.
constexpr int streamed_rows(int item, int size, bool backward) {
  return item == 2 && size <= (backward ? 64 : 128) ? 64 : 32;
}

// One of the [batch, heads, length, size] tensors.
struct HeadRows {
  void* data;
  Long batch_stride;
  Long head_stride;
  Long row_stride;
  int size;
  bool aligned;  // its rows start on 16 bytes, and are whole packs
};

// What the gradient of the keys needs to know of a query's row.
struct alignas(16) RowFacts {
  float peak;
  float log_sum;    // to the base 2
  float mean_grad;  // of the weights' gradients, under the weights
  unsigned dropout_key;
};

struct AttentionParams {
  HeadRows output, query, key, value, output_grad, query_grad, key_grad, value_grad;
  float* log_sum_exp;
  RowFacts* facts;     // [batch * heads, rows]
  float* scores_grad;  // null unless the mask needs it
  float* partials;     // [splits, batch * heads, rows, value.size + 2]
  const void* mask;
  Long mask_strides[4];
  // A bool mask, with 64 streamed rows to a word: [batch, heads, words, own rows].
  unsigned long long* bits;
  Long bit_strides[4];
  Divisor bit_sizes[4];
  const Long* seed;  // null without dropout
  unsigned dropped_below;
  float kept_scale;
  float scale;
  // What the scores are multiplied by to give powers of 2. They include `scale` only where a mask
  // is added to them; otherwise it is a part of this.
  float exponent_scale;
  int queries, rows, keys;
  int keys_per_split;
  int splits;
  Long all_heads;  // batch * heads
  Divisor heads;   // of the keys
  Divisor group;   // query heads for each of them
  Divisor tiles;   // of own rows
  bool causal;
  bool float_mask;  // float32, and not the query's dtype
  bool keys_own;    // the keys are the own rows
};

#ifdef __CUDACC_RTC__

#define OF_ATTENTION_KERNEL __global__ __launch_bounds__(kAttentionThreads) void

using Bits = unsigned long long;

OF_DEVICE float power_of_2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Combines the values of the four threads that share a fragment's row.
template <class Combine>
OF_DEVICE float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(0xffffffffU, value, 1));
  return combine(value, __shfl_xor_sync(0xffffffffU, value, 2));
}
OF_DEVICE float row_sum(float value) {
  return across_row(value, [](float a, float b) { return a + b; });
}

// Calls body(n, i, half, column) for a thread's elements of 16 x kColumns. It is element i of
// fragment n, in the upper or lower of the thread's rows, and `column` after fragment_column().
template <int kColumns, class Body>
OF_DEVICE void for_each_element(Body body) {
  unrolled<kColumns / 2>([&](int k) { body(k / 4, k % 4, k % 4 / 2, k / 4 * 8 + k % 2); });
}

// The lowest `count` bits, for any count.
OF_DEVICE Bits low_bits(int count) {
  return count <= 0 ? 0 : count >= 64 ? ~Bits(0) : (Bits(1) << count) - 1;
}

// Dropout draws a key for each row from Philox, and hashes it with the column. So an element's
// fate costs a few instructions, whichever thread holds it.
OF_DEVICE unsigned dropout_key(const AttentionParams& p, Long place) {
  return random::philox(*p.seed, 0, place).words[0];
}
OF_DEVICE bool is_kept(const AttentionParams& p, unsigned row_key, int key) {
  unsigned hash = row_key ^ unsigned(key) * 0x9e3779b1U;
  hash = (hash ^ hash >> 16) * 0x7feb352dU;
  hash = (hash ^ hash >> 15) * 0x846ca68bU;
  return hash >= p.dropped_below;
}

// Divisor::divide, for a number that is known to be below 2^31.
OF_DEVICE int quotient(unsigned n, const Divisor& by) {
  return (__umulhi(n, by.multiplier) + n) >> by.shift;
}

// Which of a streamed tile's rows the thread's two own rows see, the first in bit 0.
struct Sight {
  bool is_partial;  // if not, they see all
  Bits bits[2];
};

struct Head {
  const AttentionParams& p;
  int index;  // among batch * heads
  int batch;
  int head;

  OF_DEVICE Head(const AttentionParams& params, int which)
      : p(params),
        index(which),
        batch(quotient(which, p.heads)),
        head(which - batch * int(p.heads.value)) {}

  OF_DEVICE int query_of(int row) const { return quotient(row, p.group); }
  OF_DEVICE int head_of(int row) const { return (head - query_of(row)) * int(p.group.value) + row; }

  // Where a row of the queries' side (kQueries) or the keys' starts.
  template <class T, bool kQueries>
  OF_DEVICE T* start_of(const HeadRows& tensor, int row) const {
    return static_cast<T*>(tensor.data) + batch * tensor.batch_stride +
           (kQueries ? head_of(row) : head) * tensor.head_stride +
           (kQueries ? query_of(row) : row) * tensor.row_stride;
  }

  // A row's place in a contiguous [batch, query heads, queries].
  OF_DEVICE Long place(int row) const {
    return (batch * p.heads.value * p.group.value + head_of(row)) * p.queries + query_of(row);
  }

  OF_DEVICE Long mask_offset(int row, int key) const {
    return batch * p.mask_strides[0] + head_of(row) * p.mask_strides[1] +
           query_of(row) * p.mask_strides[2] + key * p.mask_strides[3];
  }

  // No read depends on a condition, so that all are in flight at once. Those past an end are of the
  // last row or key.
  template <class Mask, int kRows, bool kKeysOwn>
  OF_DEVICE void add_mask(Fragment (&scores)[kRows / 8], int own, int first) const {
    for_each_element<kRows>([&](int n, int i, int half, int column) {
      const int mine = own + 8 * half;
      const int other = first + fragment_column() + column;
      scores[n][i] += read<Mask>(p.mask, mask_offset(min(kKeysOwn ? other : mine, p.rows - 1),
                                                     min(kKeysOwn ? mine : other, p.keys - 1)));
    });
  }

  // Copies between a tile and the tensor's rows from `first` on, one element at a time.
  template <bool kQueries, bool kFetches, class T, int kRows, int kSize>
  static __noinline__ void copy_slowly(Head head, Tile<T, kRows, kSize> tile,
                                       const HeadRows& tensor, int first) {
#pragma unroll 1
    for (int i = threadIdx.x; i < kRows * kSize; i += kAttentionThreads) {
      const int row = first + i / kSize;
      const bool valid = row < (kQueries ? head.p.rows : head.p.keys) && i % kSize < tensor.size;
      T* inside = reinterpret_cast<T*>(tile.at(i / kSize, i % kSize));
      T* outside = head.start_of<T, kQueries>(tensor, row) + i % kSize;
      if (kFetches) *inside = valid ? *outside : T{};
      if (!kFetches && valid) *outside = *inside;
    }
  }

  // Starts to fill a tile with the rows from `first` on, and with zeros past the tensor's ends.
  template <bool kQueries, class T, int kRows, int kSize>
  OF_DEVICE void fetch(Tile<T, kRows, kSize> tile, const HeadRows& tensor, int first) const {
    if (!tensor.aligned) return copy_slowly<kQueries, true>(*this, tile, tensor, first);
    tile.template for_each_pack<kAttentionThreads>([&](int row) {
      const T* start = start_of<T, kQueries>(tensor, first + row);
      const int size = first + row < (kQueries ? p.rows : p.keys) ? tensor.size : 0;
      return [=](int column, char* pack) { start_copy(pack, start + column, column < size); };
    });
  }

  // Writes the block's rows, the thread's upper and lower ones times a factor each. They pass
  // through a tile, so that each thread stores 16 bytes at a time.
  template <bool kQueries, class T, int kSize>
  OF_DEVICE void write(const HeadRows& tensor, int first, const Fragment (&sums)[kSize / 8],
                       float upper, float lower, Tile<T, kOwnRows, kSize> tile) const {
    __syncthreads();
    unrolled<kSize / 4>([&](int k) {
      const float factor = k % 2 == 0 ? upper : lower;
      const float* pair = sums[k / 2] + k % 2 * 2;
      store(tile.at(own_row() + k % 2 * 8, k / 2 * 8 + fragment_column()), 0,
            Pack<T, 2>{{cast<T>(pair[0] * factor), cast<T>(pair[1] * factor)}});
    });
    __syncthreads();
    if (!tensor.aligned) return copy_slowly<kQueries, false>(*this, tile, tensor, first);
    tile.template for_each_pack<kAttentionThreads>([&](int row) {
      T* start = start_of<T, kQueries>(tensor, first + row);
      const int size = first + row < (kQueries ? p.rows : p.keys) ? tensor.size : 0;
      return [=](int column, const char* pack) {
        if (column < size) store(start + column, 0, load<unsigned, 4>(pack, 0));
      };
    });
  }

  // The upper of the thread's rows, among the block's.
  static OF_DEVICE int own_row() { return warp_index() * 16 + fragment_row(); }

  // Which of kRows streamed rows from `first` on the own row may see, whatever the mask says.
  template <int kRows, bool kKeysOwn>
  OF_DEVICE Bits within_reach(int own, int first) const {
    if (own >= (kKeysOwn ? p.keys : p.rows)) return 0;
    int count = min((kKeysOwn ? p.rows : p.keys) - first, kRows);
    if (p.causal && !kKeysOwn) count = min(count, query_of(own) + 1 - first);
    return low_bits(count) & ~low_bits(p.causal && kKeysOwn ? first_row_seeing(own) - first : 0);
  }
  OF_DEVICE int first_row_seeing(int key) const { return min(key, p.queries) * int(p.group.value); }

  // Calls fetch(first, buffer) for each tile from `begin` to `end` that a causal mask leaves to the
  // own rows from `first_own` on, and later use(first, buffer, sight) unless all of it is masked.
  // The barrier says both that a tile has arrived and that nobody still uses the one before.
  template <class T, int kRows, bool kKeysOwn, bool kAddsMask, class Fetch, class Use>
  OF_DEVICE void stream(int first_own, int begin, int end, Fetch fetch, Use use) const {
    // All the own rows see the streamed rows between these two.
    int clear_begin = 0;
    int clear_end = kAddsMask || p.bits != nullptr ? 0 : end;
    if (p.causal && kKeysOwn) {
      begin = first_row_seeing(first_own) / kRows * kRows;
      clear_begin = first_row_seeing(first_own + kOwnRows - 1);
    } else if (p.causal) {
      end = min(end, query_of(min(first_own + kOwnRows, p.rows) - 1) + 1);
      clear_end = min(clear_end, query_of(first_own) + 1);
    }
    const int own = first_own + own_row();
    Bits words[2] = {~Bits(0), ~Bits(0)};
    int buffer = 1;
#pragma unroll 1
    for (int first = begin - kRows; first < end; first += kRows, buffer ^= 1) {
      Sight sight{first < clear_begin || first + kRows > clear_end};
      bool is_seen = first >= begin;
      if (is_seen) await_copies<T, 0>();
      if (is_seen && !sight.is_partial) __syncthreads();
      if (is_seen && sight.is_partial) {
        unrolled<2>([&](int half) {
          sight.bits[half] =
              words[half] >> first % 64 & within_reach<kRows, kKeysOwn>(own + 8 * half, first);
        });
        is_seen = __syncthreads_or((sight.bits[0] | sight.bits[1]) != 0);
      }
      const int next = first + kRows;
      if (next < end) fetch(next, buffer ^ 1);
      end_batch_of_copies();
      if (next < end && p.bits != nullptr) {
        const Long* strides = p.bit_strides;
        const Bits* column =
            p.bits + batch * strides[0] + head * strides[1] + next / 64 * strides[2];
        unrolled<2>([&](int half) {
          words[half] = column[min(own + 8 * half, (kKeysOwn ? p.keys : p.rows) - 1) * strides[3]];
        });
      }
      if (is_seen) use(first, buffer, sight);
    }
    await_copies<T, 0>();
  }

  // Turns products into scores, with -inf for what is masked. `own` is the thread's upper row.
  template <class T, int kRows, bool kKeysOwn, bool kAddsMask>
  OF_DEVICE void mask(Fragment (&scores)[kRows / 8], const Sight& sight, int own, int first) const {
    if (!sight.is_partial) return;
    if (!kAddsMask && __all_sync(0xffffffffU, (sight.bits[0] & sight.bits[1]) == low_bits(kRows)))
      return;
    if constexpr (kAddsMask) {
      for_each_element<kRows>([&](int n, int i, int, int) { scores[n][i] *= p.scale; });
      if (p.mask != nullptr && p.float_mask) {
        add_mask<float, kRows, kKeysOwn>(scores, own, first);
      } else if (p.mask != nullptr) {
        add_mask<T, kRows, kKeysOwn>(scores, own, first);
      }
    }
    const Bits mine[2] = {sight.bits[0] >> fragment_column(), sight.bits[1] >> fragment_column()};
    for_each_element<kRows>([&](int n, int i, int half, int column) {
      if ((mine[half] >> column & 1) == 0) scores[n][i] = lowest<float>();
    });
  }

  // The weight of a score in a row with these facts.
  OF_DEVICE float weight(float score, const RowFacts& row) const {
    return power_of_2(fmaf(score - row.peak, p.exponent_scale, -row.log_sum));
  }
};

#endif

}  // namespace oneflow::cuda
