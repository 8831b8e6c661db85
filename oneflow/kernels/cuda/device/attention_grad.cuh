#pragma once

// Attention's gradients. One kernel owns queries and streams the keys, and the other owns keys and
// streams the queries. Each computes the weights again, which costs two products more than a single
// kernel would. In return no two blocks write one element, so there are no atomic sums, and every
// run gives the same bits.

#include "oneflow/kernels/cuda/device/attention_tiles.cuh"

namespace oneflow::cuda {

// A thread has the registers for both of a large head's gradients only one after the other.
enum KeySideParts : int { kKeyGradPart = 1, kValueGradPart = 2, kBothParts = 3 };
inline constexpr int kLargestHeadForBothParts = 128;

#ifdef __CUDACC_RTC__

// It also leaves the RowFacts for the other kernel.
template <class T, int kUnits, bool kAddsMask>
OF_ATTENTION_KERNEL attention_query_grad(OF_PARAMS AttentionParams p) {
  constexpr int kSize = kUnits * kHeadUnit;
  constexpr int kKeys = streamed_rows(sizeof(T), kSize, true);
  using Own = Tile<T, kOwnRows, kSize>;
  using Streamed = Tile<T, kKeys, kSize>;
  const Head head(p, quotient(blockIdx.x, p.tiles));
  const int first_row = ((head.index + 1) * int(p.tiles.value) - 1 - blockIdx.x) * kOwnRows;
  const int own = first_row + Head::own_row();
  const Own queries{dynamic_shared()};
  const Own grads{queries.end()};
  const auto keys = [&](int buffer) {
    return Streamed{grads.end() + 2 * buffer * Streamed::kBytes};
  };
  const auto values = [&](int buffer) { return Streamed{keys(buffer).end()}; };
  // They borrow the second buffer, which the stream fills only after its first barrier.
  const Own outputs{keys(1).data};

  head.fetch<true>(queries, p.query, first_row);
  head.fetch<true>(grads, p.output_grad, first_row);
  head.fetch<true>(outputs, p.output, first_row);
  end_batch_of_copies();
  RowFacts facts[2] = {};
  unrolled<2>([&](int half) {
    const Long place = head.place(min(own + 8 * half, p.rows - 1));
    const auto terms = load<float, 2>(p.log_sum_exp, 2 * place);
    facts[half] = {terms[0], terms[1], 0, p.seed == nullptr ? 0 : dropout_key(p, place)};
  });
  await_copies<T, 0>();
  __syncthreads();
  unrolled<2>([&](int half) {
    const int row = Head::own_row() + 8 * half;
    constexpr int kWidth = kPackBytes / sizeof(T);
    float sum = 0;
    unrolled<kSize / kWidth / 4>([&](int n) {
      const int column = (4 * n + lane_index() % 4) * kWidth;
      const auto grad = load<T, kWidth>(grads.at(row, column), 0);
      const auto output = load<T, kWidth>(outputs.at(row, column), 0);
      unrolled<kWidth>(
          [&](int k) { sum = fmaf(cast<float>(grad[k]), cast<float>(output[k]), sum); });
    });
    facts[half].mean_grad = row_sum(sum);
    if (first_row + row < p.rows && fragment_column() == 0)
      p.facts[Long(head.index) * p.rows + first_row + row] = facts[half];
  });

  Fragment sums[kSize / 8] = {};
  const auto fetch = [&](int first, int buffer) {
    head.fetch<false>(keys(buffer), p.key, first);
    head.fetch<false>(values(buffer), p.value, first);
  };
  const auto use = [&](int first, int buffer, const Sight& sight) {
    Fragment scores[kKeys / 8];
    Fragment changes[kKeys / 8];
    multiply_rows(scores, queries, keys(buffer));
    multiply_rows(changes, grads, values(buffer));
    await_products<T>(scores, changes);
    head.mask<T, kKeys, false, kAddsMask>(scores, sight, own, first);
    if (p.seed != nullptr) {
      for_each_element<kKeys>([&](int n, int i, int half, int column) {
        const bool kept = is_kept(p, facts[half].dropout_key, first + fragment_column() + column);
        changes[n][i] *= kept ? p.kept_scale : 0;
      });
    }
    for_each_element<kKeys>([&](int n, int i, int half, int) {
      changes[n][i] =
          head.weight(scores[n][i], facts[half]) * (changes[n][i] - facts[half].mean_grad);
    });
    if (kAddsMask && p.scores_grad != nullptr) {
      float* rows[2];
      unrolled<2>(
          [&](int half) { rows[half] = p.scores_grad + head.place(own + 8 * half) * p.keys; });
      for_each_element<kKeys>([&](int n, int i, int half, int column) {
        const int key = first + fragment_column() + column;
        if (own + 8 * half < p.rows && key < p.keys) rows[half][key] = changes[n][i];
      });
    }
    add_weighted_rows(sums, changes, keys(buffer));
    await_products<T>(sums);
  };
  head.stream<T, kKeys, false, kAddsMask>(first_row, 0, p.keys, fetch, use);
  head.write<true>(p.query_grad, first_row, sums, p.scale, p.scale, queries);
}

template <class T, int kUnits, bool kAddsMask, int kParts>
OF_ATTENTION_KERNEL attention_key_grad(OF_PARAMS AttentionParams p) {
  constexpr int kSize = kUnits * kHeadUnit;
  constexpr int kRows = streamed_rows(sizeof(T), kSize, true);
  constexpr bool kForKeys = (kParts & kKeyGradPart) != 0;
  constexpr bool kForValues = (kParts & kValueGradPart) != 0;
  using Own = Tile<T, kOwnRows, kSize>;
  using Streamed = Tile<T, kRows, kSize>;
  const Head head(p, quotient(blockIdx.x, p.tiles));
  const int first_key = (blockIdx.x - head.index * int(p.tiles.value)) * kOwnRows;
  const int own = first_key + Head::own_row();
  const Own keys{dynamic_shared()};
  const Own values{keys.end()};
  const auto queries = [&](int buffer) {
    return Streamed{values.end() + 2 * buffer * Streamed::kBytes};
  };
  const auto grads = [&](int buffer) { return Streamed{queries(buffer).end()}; };
  const auto facts = [&](int buffer) {
    return reinterpret_cast<RowFacts*>(grads(1).end()) + buffer * kRows;
  };

  head.fetch<false>(keys, p.key, first_key);
  head.fetch<false>(values, p.value, first_key);
  Fragment key_sums[kForKeys ? kSize / 8 : 1] = {};
  Fragment value_sums[kForValues ? kSize / 8 : 1] = {};
  const auto fetch = [&](int first, int buffer) {
    head.fetch<true>(queries(buffer), p.query, first);
    head.fetch<true>(grads(buffer), p.output_grad, first);
    const int row = first + threadIdx.x;
    if (threadIdx.x < kRows)
      start_copy(facts(buffer) + threadIdx.x, p.facts + Long(head.index) * p.rows + row,
                 row < p.rows);
  };
  const auto use = [&](int first, int buffer, const Sight& sight) {
    Fragment weights[kRows / 8];
    Fragment changes[kRows / 8];
    multiply_rows(weights, keys, queries(buffer));
    if constexpr (kForKeys) multiply_rows(changes, values, grads(buffer));
    await_products<T>(weights, changes);
    head.mask<T, kRows, true, kAddsMask>(weights, sight, own, first);
    const RowFacts* mine = facts(buffer) + fragment_column();
    const auto differentiate = [&](auto factor_of) {
      for_each_element<kRows>([&](int n, int i, int half, int column) {
        const RowFacts row = mine[column];
        const float weight = head.weight(weights[n][i], row);
        const float factor = factor_of(row, own + 8 * half);
        changes[n][i] = weight * fmaf(changes[n][i], factor, -row.mean_grad);
        weights[n][i] = weight * factor;
      });
    };
    if (p.seed == nullptr) {
      differentiate([](const RowFacts&, int) { return 1.0F; });
    } else {
      differentiate([&](const RowFacts& row, int key) {
        return is_kept(p, row.dropout_key, key) ? p.kept_scale : 0;
      });
    }
    if constexpr (kForValues) add_weighted_rows(value_sums, weights, grads(buffer));
    if constexpr (kForKeys) add_weighted_rows(key_sums, changes, queries(buffer));
    await_products<T>(key_sums, value_sums);
  };
  head.stream<T, kRows, true, kAddsMask>(first_key, 0, p.rows, fetch, use);
  if constexpr (kForKeys)
    head.write<false>(p.key_grad, first_key, key_sums, p.scale, p.scale, keys);
  if constexpr (kForValues) head.write<false>(p.value_grad, first_key, value_sums, 1, 1, values);
}

#endif

}  // namespace oneflow::cuda
