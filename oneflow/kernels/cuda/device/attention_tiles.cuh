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
#include "oneflow/kernels/cuda/device/mma.cuh"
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
  float log_sum;
  float mean_grad;  // of the weights' gradients, under the weights
  unsigned dropout_key;
};

struct AttentionParams {
  HeadRows output, query, key, value, output_grad, query_grad, key_grad, value_grad;
  float* log_sum_exp;
  RowFacts* facts;  // [batch * heads, rows]
  float* partials;  // [splits, batch * heads, rows, value.size + 2]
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

OF_DEVICE float exp_of(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.4426950408889634F));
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
OF_DEVICE Bits low_bits(Long count) {
  return count <= 0 ? 0 : count >= 64 ? ~Bits(0) : (Bits(1) << count) - 1;
}

// Dropout draws a key for each row from Philox, and hashes it with the column. So an element's
// fate costs a few instructions, whichever thread holds it.
OF_DEVICE unsigned dropout_key(const AttentionParams& p, Long place) {
  return p.seed == nullptr ? 0 : random::philox(*p.seed, 0, place).words[0];
}
OF_DEVICE bool is_kept(const AttentionParams& p, unsigned row_key, int key) {
  unsigned hash = row_key ^ unsigned(key) * 0x9e3779b1U;
  hash = (hash ^ hash >> 16) * 0x7feb352dU;
  hash = (hash ^ hash >> 15) * 0x846ca68bU;
  return hash >= p.dropped_below;
}

struct Head {
  const AttentionParams& p;
  Long index;  // among batch * heads
  Long batch;
  Long head;

  OF_DEVICE Head(const AttentionParams& params, Long which)
      : p(params), index(which), batch(which) {
    head = p.heads.split(batch);
  }

  // Returns the query's head, and leaves the query in `row`.
  OF_DEVICE Long split_row(Long& row) const { return head * p.group.value + p.group.split(row); }

  // Where a row of the queries' side (kQueries) or the keys' starts.
  template <bool kQueries>
  OF_DEVICE Long offset(const HeadRows& tensor, Long row) const {
    const Long own_head = kQueries ? split_row(row) : head;
    return batch * tensor.batch_stride + own_head * tensor.head_stride + row * tensor.row_stride;
  }

  // A row's place in a contiguous [batch, query heads, queries].
  OF_DEVICE Long place(Long row) const {
    const Long member = p.group.split(row);
    return (index * p.group.value + member) * p.queries + row;
  }

  OF_DEVICE Long mask_offset(Long row, Long key) const {
    const Long own_head = split_row(row);
    return batch * p.mask_strides[0] + own_head * p.mask_strides[1] + row * p.mask_strides[2] +
           key * p.mask_strides[3];
  }

  // Starts to copy kRows rows from `first` on into a tile, with zeros past the tensor's ends.
  template <class T, int kSize, int kRows, bool kQueries>
  OF_DEVICE void fetch(char* tile, const HeadRows& tensor, int first) const {
    constexpr int kWidth = kPackBytes / sizeof(T);
    const int count = kQueries ? p.rows : p.keys;
    const T* data = static_cast<const T*>(tensor.data);
    if (!tensor.aligned) {
#pragma unroll 1
      for (int i = threadIdx.x; i < kRows * kSize; i += kAttentionThreads) {
        const int row = first + i / kSize;
        const bool valid = row < count && i % kSize < tensor.size;
        reinterpret_cast<T*>(tile + i / kSize * kPitchOf<T, kSize>)[i % kSize] =
            valid ? data[offset<kQueries>(tensor, row) + i % kSize] : T{};
      }
      return;
    }
    // Four threads share a row, so each finds the address of only one or two.
    unrolled<kRows * 4 / kAttentionThreads>([&](int round) {
      const int row = round * (kAttentionThreads / 4) + threadIdx.x / 4;
      const T* start = data + offset<kQueries>(tensor, min(first + row, count - 1));
      unrolled<kSize / kWidth / 4>([&](int k) {
        const int column = (k * 4 + threadIdx.x % 4) * kWidth;
        const bool valid = first + row < count && column < tensor.size;
        start_copy(tile + row * kPitchOf<T, kSize> + column * sizeof(T),
                   valid ? start + column : start, valid);
      });
    });
  }

  // Writes a thread's part of the upper or lower of its rows, times `factor`.
  template <class T, int kSize, bool kQueries>
  OF_DEVICE void write_row(const HeadRows& tensor, int row, const Fragment (&sums)[kSize / 8],
                           int half, float factor) const {
    if (row >= (kQueries ? p.rows : p.keys)) return;
    const Long start = offset<kQueries>(tensor, row);
    unrolled<kSize / 8>([&](int n) {
      const int column = n * 8 + fragment_column();
      const Pack<T, 2> pair{
          {cast<T>(sums[n][2 * half] * factor), cast<T>(sums[n][2 * half + 1] * factor)}};
      if (column >= tensor.size) return;
      if (tensor.aligned) return store(tensor.data, start + column, pair);
      write<T>(tensor.data, start + column, pair[0]);
      if (column + 1 < tensor.size) write<T>(tensor.data, start + column + 1, pair[1]);
    });
  }

  // Which of the kRows streamed rows from `first` on the own row sees, the first in bit 0.
  template <int kRows, bool kKeysOwn>
  OF_DEVICE Bits visible(int own, int first) const {
    if (own >= (kKeysOwn ? p.keys : p.rows)) return 0;
    Bits bits = low_bits(min((kKeysOwn ? p.rows : p.keys) - first, kRows));
    if (p.causal) {
      bits &= kKeysOwn ? ~low_bits(own * p.group.value - first)
                       : low_bits(p.group.divide(own) + 1 - first);
    }
    if (p.bits == nullptr) return bits;
    const Long* strides = p.bit_strides;
    return bits & p.bits[batch * strides[0] + head * strides[1] + first / 64 * strides[2] +
                         own * strides[3]] >>
                      first % 64;
  }

  // The scores of the warp's 16 rows against a streamed tile, with -inf for what is masked. `own`
  // is the upper of the thread's rows. False, and nothing is computed, if all is masked.
  template <class T, int kSize, int kRows, bool kKeysOwn, bool kAddsMask>
  OF_DEVICE bool score(Fragment (&scores)[kRows / 8], const char* own_tile, const char* streamed,
                       int own, int first) const {
    const Bits seen[2] = {visible<kRows, kKeysOwn>(own, first),
                          visible<kRows, kKeysOwn>(own + 8, first)};
    if (!__any_sync(0xffffffffU, (seen[0] | seen[1]) != 0)) return false;
    for_each_element<kRows>([&](int n, int i, int, int) { scores[n][i] = 0; });
    add_row_products<T, kSize, kRows>(scores, own_tile, streamed);
    for_each_element<kRows>([&](int n, int i, int, int) { scores[n][i] *= p.scale; });
    if (!kAddsMask && (seen[0] & seen[1]) == low_bits(kRows)) return true;
    const Bits mine[2] = {seen[0] >> fragment_column(), seen[1] >> fragment_column()};
    for_each_element<kRows>([&](int n, int i, int half, int column) {
      if ((mine[half] >> column & 1) == 0) {
        scores[n][i] = lowest<float>();
      } else if constexpr (kAddsMask) {
        const int row = own + 8 * half;
        const int other = first + fragment_column() + column;
        const Long at = kKeysOwn ? mask_offset(other, row) : mask_offset(row, other);
        scores[n][i] += p.float_mask ? read<float>(p.mask, at) : read<T>(p.mask, at);
      }
    });
    return true;
  }
};

// Calls fetch(first, buffer) and later use(first, buffer) for each tile from `begin` to `end`. The
// barrier says both that a tile has arrived and that nobody still uses the one before.
template <int kRows, class Fetch, class Use>
OF_DEVICE void stream_tiles(int begin, int end, Fetch fetch, Use use) {
  int buffer = 1;
#pragma unroll 1
  for (int first = begin - kRows; first < end; first += kRows, buffer ^= 1) {
    if (first >= begin) {
      await_copies<0>();
      __syncthreads();
    }
    if (first + kRows < end) fetch(first + kRows, buffer ^ 1);
    end_batch_of_copies();
    if (first >= begin) use(first, buffer);
  }
  await_copies<0>();
}

#endif

}  // namespace oneflow::cuda
