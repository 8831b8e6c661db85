#pragma once

// Flash attention in float32, from Ampere on.
//
// A warp owns 16 rows of one side, which stay in registers, while the block streams the other side
// through shared memory. The forward kernel and the query's gradient own queries. The gradients of
// the key and value own keys, and compute the scores again, so nothing is atomic.
//
// Tensor cores multiply only TF32, so each factor is split into two TF32 terms, and three of their
// four products are summed. What that leaves out is about 2^-22 of a product.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#include "oneflow/kernels/cuda/device/tensor_core.cuh"
#endif

namespace oneflow::cuda {

inline constexpr int kOwnedRows = 16 * kThreads / kWarpSize;
inline constexpr int kStreamedRows = 32;

// [batch, heads, length, size]. Rows are aligned packs, except in the bias and the mask, whose
// offsets within a head fit in 32 bits.
struct HeadsTensor {
  void* data;
  Long strides[4];
  int length;
  int size;

#ifdef __CUDACC_RTC__
  template <class T = float>
  OF_DEVICE T* row(int batch, int head, int index) const {
    return static_cast<T*>(data) + batch * strides[0] + head * strides[1] + index * strides[2];
  }
#endif
};

struct FloatAttentionParams {
  HeadsTensor query, key, value, output;
  HeadsTensor query_grad, key_grad, value_grad, output_grad;
  HeadsTensor bias, keep;
  HeadsTensor statistics;  // of each query: its largest score, and the inverse of the softmax's sum
  HeadsTensor notes;       // those two, the output times its gradient, and a spare
  Divisor tiles;           // of owned rows
  Divisor heads;           // of the owned side
  int group;               // how many of the query's heads share one of the key's
  float scale;
  float keep_scale;
  bool causal;
};

#ifdef __CUDACC_RTC__

// A warp's 16 rows of kColumns, as tensor cores lay out a result.
template <int kColumns>
using Strip = float[kColumns / 8][4];

// The four spare columns spread both ways of reading it over all banks.
template <int kSize>
struct alignas(kPackBytes) StreamedTile {
  float rows[kStreamedRows][kSize + 4];

  // Starts to copy. What lies outside the tensor becomes zeros.
  OF_DEVICE void fetch(const HeadsTensor& tensor, int batch, int head, int first) {
    for (int i = threadIdx.x; i < kStreamedRows * kSize / 4; i += kThreads) {
      fetch_pack(tensor, batch, head, first, i / (kSize / 4), i % (kSize / 4) * 4, 0);
    }
  }
  OF_DEVICE void fetch_pack(const HeadsTensor& tensor, int batch, int head, int first, int row,
                            int column, int shift) {
    const bool inside = first + row < tensor.length && column < tensor.size;
    start_copy(&rows[row][column + shift],
               inside ? tensor.row(batch, head, first + row) + column : tensor.data, inside);
  }
};

struct AttentionPlace {
  // With a causal mask the last queries have the most work, so they start first.
  OF_DEVICE AttentionPlace(const FloatAttentionParams& p, bool owns_keys) {
    Long block = blockIdx.x;
    const Long tile = p.tiles.split(block);
    head = int(p.heads.split(block));
    batch = int(block);
    block_first = int(owns_keys ? tile : p.tiles.value - 1 - tile) * kOwnedRows;
    first = block_first + threadIdx.x / kWarpSize * 16;
  }

  // The owned row and the column of element `i` of a strip's part `part`.
  OF_DEVICE int row(int i) const { return first + lane_row() + i / 2 * 8; }
  static OF_DEVICE int column(int part, int i) { return part * 8 + lane_column() * 2 + i % 2; }

  // As tensor cores lay out a left factor.
  template <int kSize>
  OF_DEVICE void read(Strip<kSize>& strip, const HeadsTensor& tensor) const {
    each<kSize>([&](int part, int i) {
      const int index = first + lane_row() + i % 2 * 8;
      const int at = part * 8 + lane_column() + i / 2 * 4;
      strip[part][i] =
          index < tensor.length && at < tensor.size ? tensor.row(batch, head, index)[at] : 0;
    });
  }

  template <int kSize>
  OF_DEVICE void write(const HeadsTensor& tensor, const Strip<kSize>& strip) const {
    each<kSize>([&](int part, int i) {
      if (i % 2 != 0 || row(i) >= tensor.length || column(part, i) >= tensor.size) return;
      store<float, 2>(tensor.row(batch, head, row(i)), column(part, i),
                      {{strip[part][i], strip[part][i + 1]}});
    });
  }

  template <int kColumns, class Body>
  static OF_DEVICE void each(Body body) {
    unrolled<kColumns / 8>([&](int part) { unrolled<4>([&](int i) { body(part, i); }); });
  }

  int batch, head, block_first, first;
};

// products = owned @ tile.T
template <int kSize>
OF_DEVICE void multiply_rows(Strip<kStreamedRows>& products, const Strip<kSize>& owned,
                             const StreamedTile<kSize>& tile) {
  AttentionPlace::each<kStreamedRows>([&](int part, int i) { products[part][i] = 0; });
  unrolled<kSize / 8>([&](int k) {
    const SplitFloats<4> left(owned[k][0], owned[k][1], owned[k][2], owned[k][3]);
    unrolled<kStreamedRows / 8>([&](int part) {
      const float* right = &tile.rows[part * 8 + lane_row()][k * 8 + lane_column()];
      add_product(products[part], left, SplitFloats<2>(right[0], right[4]));
    });
  });
}

// totals += weights @ tile. A result serves as a left factor if the tile's rows are taken in the
// order of its columns. Tensor cores round sums towards zero, so they add up only one tile.
template <int kSize>
OF_DEVICE void add_mixture(Strip<kSize>& totals, const Strip<kStreamedRows>& weights,
                           const StreamedTile<kSize>& tile) {
  Strip<kSize> sums = {};
  unrolled<kStreamedRows / 8>([&](int k) {
    const SplitFloats<4> left(weights[k][0], weights[k][2], weights[k][1], weights[k][3]);
    const int row = k * 8 + lane_column() * 2;
    unrolled<kSize / 8>([&](int part) {
      const int column = part * 8 + lane_row();
      add_product(sums[part], left,
                  SplitFloats<2>(tile.rows[row][column], tile.rows[row + 1][column]));
    });
  });
  AttentionPlace::each<kSize>([&](int part, int i) { totals[part][i] += sums[part][i]; });
}

// Calls use(step, first, second) on each pair of tiles, while fetch() brings in the next.
template <int kSize, class Fetch, class Use>
OF_DEVICE void stream_tiles(int steps, Fetch fetch, Use use) {
  __shared__ StreamedTile<kSize> tiles[2][2];
#pragma unroll 1
  for (int step = -1; step < steps; ++step) {
    finish_copies();
    __syncthreads();
    if (step + 1 < steps) fetch(step + 1, tiles[(step + 1) & 1][0], tiles[(step + 1) & 1][1]);
    if (step >= 0) use(step, tiles[step & 1][0], tiles[step & 1][1]);
  }
}

// Calls use(first key, keys, values) on each tile that the warp's queries may see.
template <int kSize, class Use>
OF_DEVICE void stream_keys(const FloatAttentionParams& p, const AttentionPlace& place, Use use) {
  const int seen = p.causal ? min(p.key.length, place.block_first + kOwnedRows) : p.key.length;
  const int head = place.head / p.group;
  stream_tiles<kSize>(
      (seen + kStreamedRows - 1) / kStreamedRows,
      [&](int step, auto& keys, auto& values) {
        keys.fetch(p.key, place.batch, head, step * kStreamedRows);
        values.fetch(p.value, place.batch, head, step * kStreamedRows);
      },
      [&](int step, const auto& keys, const auto& values) {
        const int first = step * kStreamedRows;
        if (place.first >= p.query.length || (p.causal && first >= place.first + 16)) return;
        use(first, keys, values);
      });
}

// One query's product with one key.
struct Score {
  float value;
  float kept;  // what dropout multiplies its weight by
};

// Makes one head's scores. No load is behind a branch, so that all of a tile's overlap.
template <bool kBiased, bool kDrops>
class Scorer {
 public:
  OF_DEVICE Scorer(const FloatAttentionParams& p, int batch, int head)
      : p_(p), bias_(p.bias.row(batch, head, 0)), keep_(p.keep.row<bool>(batch, head, 0)) {}

  OF_DEVICE Score operator()(int query, int key, float product) const {
    const int row = min(query, p_.query.length - 1);
    const int column = min(key, p_.key.length - 1);
    Score score{product * p_.scale, 1};
    if constexpr (kBiased)
      score.value += bias_[row * int(p_.bias.strides[2]) + column * int(p_.bias.strides[3])];
    if constexpr (kDrops) score.kept = keep_[row * p_.key.length + column] ? p_.keep_scale : 0;
    const int last_seen = query != row ? -1 : min(p_.causal ? query : key, p_.key.length - 1);
    if (key > last_seen) score.value = lowest<float>();
    return score;
  }

 private:
  const FloatAttentionParams& p_;
  const float* bias_;
  const bool* keep_;
};

OF_DEVICE float exp_of_gap(float score, float peak) {
  return exp2f((score - peak) * 1.44269504088896340736F);
}

template <int kSize, bool kBiased, bool kDrops>
OF_KERNEL float_attention(OF_PARAMS FloatAttentionParams p) {
  const AttentionPlace place(p, false);
  Strip<kSize> queries;
  place.read<kSize>(queries, p.query);
  Strip<kSize> outputs = {};
  // Finite, so that the gap to a hidden score is never a NaN.
  constexpr float kLowest = -3.40282346638528859812e38F;
  float peaks[2] = {kLowest, kLowest};
  float totals[2] = {};
  const Scorer<kBiased, kDrops> scorer(p, place.batch, place.head);
  stream_keys<kSize>(p, place, [&](int first, const auto& keys, const auto& values) {
    Strip<kStreamedRows> weights;
    Strip<kStreamedRows> kept;
    multiply_rows(weights, queries, keys);
    float shrinks[2] = {peaks[0], peaks[1]};
    place.each<kStreamedRows>([&](int part, int i) {
      const Score score = scorer(place.row(i), first + place.column(part, i), weights[part][i]);
      weights[part][i] = score.value;
      kept[part][i] = score.kept;
      peaks[i / 2] = fmaxf(peaks[i / 2], score.value);
    });
    unrolled<2>([&](int half) {
      peaks[half] = across_row(peaks[half], [](float a, float b) { return fmaxf(a, b); });
      shrinks[half] = exp_of_gap(shrinks[half], peaks[half]);
      totals[half] *= shrinks[half];
    });
    place.each<kSize>([&](int part, int i) { outputs[part][i] *= shrinks[i / 2]; });
    place.each<kStreamedRows>([&](int part, int i) {
      const float weight = exp_of_gap(weights[part][i], peaks[i / 2]);
      totals[i / 2] += weight;
      weights[part][i] = weight * kept[part][i];
    });
    add_mixture(outputs, weights, values);
  });

  unrolled<2>([&](int half) {
    totals[half] = 1 / across_row(totals[half], [](float a, float b) { return a + b; });
    const int query = place.row(half * 2);
    if (p.statistics.data == nullptr || lane_column() != 0 || query >= p.query.length) return;
    store<float, 2>(p.statistics.row(place.batch, place.head, query), 0,
                    {{peaks[half], totals[half]}});
  });
  place.each<kSize>([&](int part, int i) { outputs[part][i] *= totals[i / 2]; });
  place.write<kSize>(p.output, outputs);
}

// Turns a product of a query and a key into its weight after dropout, and the gradient of that
// weight into the product's.
OF_DEVICE void differentiate_score(const FloatAttentionParams& p, const Score& score,
                                   const Pack<float, 4>& note, float& product, float& grad) {
  const float weight = exp_of_gap(score.value, note[0]) * note[1];
  product = weight * score.kept;
  grad = weight * (grad * score.kept - note[2]) * p.scale;
}

// Also writes the notes.
template <int kSize, bool kBiased, bool kDrops>
OF_KERNEL float_attention_query_grad(OF_PARAMS FloatAttentionParams p) {
  const AttentionPlace place(p, false);
  Strip<kSize> queries;
  Strip<kSize> output_grads;
  place.read<kSize>(queries, p.output);
  place.read<kSize>(output_grads, p.output_grad);
  Pack<float, 4> notes[2] = {};
  place.each<kSize>([&](int part, int i) {
    notes[i % 2][2] = fmaf(queries[part][i], output_grads[part][i], notes[i % 2][2]);
  });
  unrolled<2>([&](int half) {
    notes[half][2] = across_row(notes[half][2], [](float a, float b) { return a + b; });
    const int query = place.row(half * 2);
    if (query >= p.query.length) return;
    unrolled<2>(
        [&](int k) { notes[half][k] = p.statistics.row(place.batch, place.head, query)[k]; });
    if (lane_column() == 0) store(p.notes.row(place.batch, place.head, query), 0, notes[half]);
  });
  place.read<kSize>(queries, p.query);

  Strip<kSize> query_grads = {};
  const Scorer<kBiased, kDrops> scorer(p, place.batch, place.head);
  stream_keys<kSize>(p, place, [&](int first, const auto& keys, const auto& values) {
    Strip<kStreamedRows> products;
    Strip<kStreamedRows> grads;
    multiply_rows(products, queries, keys);
    multiply_rows(grads, output_grads, values);
    place.each<kStreamedRows>([&](int part, int i) {
      const Score score = scorer(place.row(i), first + place.column(part, i), products[part][i]);
      differentiate_score(p, score, notes[i / 2], products[part][i], grads[part][i]);
    });
    add_mixture(query_grads, grads, keys);
  });
  place.write<kSize>(p.query_grad, query_grads);
}

// The queries' notes travel in the spare columns of their tile.
template <int kSize, bool kBiased, bool kDrops>
OF_KERNEL float_attention_key_grad(OF_PARAMS FloatAttentionParams p) {
  const AttentionPlace place(p, true);
  Strip<kSize> keys;
  Strip<kSize> values;
  place.read<kSize>(keys, p.key);
  place.read<kSize>(values, p.value);
  Strip<kSize> key_grads = {};
  Strip<kSize> value_grads = {};
  const int skipped = p.causal ? place.block_first : 0;
  const int tiles = max(p.query.length - skipped + kStreamedRows - 1, 0) / kStreamedRows;
  const auto head_at = [&](int step) { return place.head * p.group + step / tiles; };
  const auto first_at = [&](int step) { return skipped + step % tiles * kStreamedRows; };
  stream_tiles<kSize>(
      tiles * p.group,
      [&](int step, auto& queries, auto& output_grads) {
        queries.fetch(p.query, place.batch, head_at(step), first_at(step));
        output_grads.fetch(p.output_grad, place.batch, head_at(step), first_at(step));
        if (threadIdx.x >= kStreamedRows) return;
        queries.fetch_pack(p.notes, place.batch, head_at(step), first_at(step), threadIdx.x, 0,
                           kSize);
      },
      [&](int step, const auto& queries, const auto& output_grads) {
        const Scorer<kBiased, kDrops> scorer(p, place.batch, head_at(step));
        const int first = first_at(step);
        if (place.first >= p.key.length || (p.causal && first + kStreamedRows <= place.first))
          return;
        Strip<kStreamedRows> weights;
        Strip<kStreamedRows> grads;
        multiply_rows(weights, keys, queries);
        multiply_rows(grads, values, output_grads);
        place.each<kStreamedRows>([&](int part, int i) {
          const int query = place.column(part, i);
          const Score score = scorer(first + query, place.row(i), weights[part][i]);
          differentiate_score(p, score, load<float, 4>(queries.rows[query], kSize),
                              weights[part][i], grads[part][i]);
        });
        add_mixture(value_grads, weights, output_grads);
        add_mixture(key_grads, grads, queries);
      });
  place.write<kSize>(p.key_grad, key_grads);
  place.write<kSize>(p.value_grad, value_grads);
}

#endif

}  // namespace oneflow::cuda
