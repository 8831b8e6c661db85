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
  constexpr int kPitch = kPitchOf<T, kSize>;
  Long index = blockIdx.x;
  const int first_row = int(p.tiles.value - 1 - p.tiles.split(index)) * kOwnRows;
  const Head head(p, index);
  const int own = first_row + warp_index() * 16 + fragment_row();
  char* const queries = dynamic_shared();
  char* const grads = queries + kOwnRows * kPitch;
  const auto keys = [&](int buffer) { return grads + (kOwnRows + 2 * buffer * kKeys) * kPitch; };
  const auto values = [&](int buffer) { return keys(buffer) + kKeys * kPitch; };
  const int warp_offset = warp_index() * 16 * kPitch;

  // The outputs borrow the second buffer, which the stream fills only after its first barrier.
  head.fetch<T, kSize, kOwnRows, true>(queries, p.query, first_row);
  head.fetch<T, kSize, kOwnRows, true>(grads, p.output_grad, first_row);
  head.fetch<T, kSize, kOwnRows, true>(keys(1), p.output, first_row);
  end_batch_of_copies();
  await_copies<0>();
  __syncthreads();
  RowFacts facts[2] = {};
  unrolled<2>([&](int half) {
    const int row = own + 8 * half;
    const int start = (row - first_row) * kPitch;
    float sum = 0;
    unrolled<kSize / 8>([&](int n) {
      const auto grad = load<T, 2>(grads + start, n * 8 + fragment_column());
      const auto output = load<T, 2>(keys(1) + start, n * 8 + fragment_column());
      unrolled<2>([&](int k) { sum = fmaf(cast<float>(grad[k]), cast<float>(output[k]), sum); });
    });
    sum = row_sum(sum);
    if (row >= p.rows) return;
    const auto terms = load<float, 2>(p.log_sum_exp, 2 * head.place(row));
    facts[half] = {terms[0], terms[1], sum, dropout_key(p, head.place(row))};
    if (fragment_column() == 0) p.facts[index * p.rows + row] = facts[half];
  });

  int end = p.keys;
  if (p.causal) end = min(end, int(p.group.divide(min(first_row + kOwnRows, p.rows) - 1)) + 1);
  Fragment sums[kSize / 8] = {};
  const auto fetch = [&](int first, int buffer) {
    head.fetch<T, kSize, kKeys, false>(keys(buffer), p.key, first);
    head.fetch<T, kSize, kKeys, false>(values(buffer), p.value, first);
  };
  stream_tiles<kKeys>(0, end, fetch, [&](int first, int buffer) {
    Fragment scores[kKeys / 8];
    if (!head.score<T, kSize, kKeys, false, kAddsMask>(scores, queries + warp_offset, keys(buffer),
                                                       own, first)) {
      return;
    }
    Fragment changes[kKeys / 8] = {};
    add_row_products<T, kSize, kKeys>(changes, grads + warp_offset, values(buffer));
    if (p.seed != nullptr) {
      for_each_element<kKeys>([&](int n, int i, int half, int column) {
        const bool kept = is_kept(p, facts[half].dropout_key, first + fragment_column() + column);
        changes[n][i] *= kept ? p.kept_scale : 0;
      });
    }
    for_each_element<kKeys>([&](int n, int i, int half, int) {
      const RowFacts& row = facts[half];
      changes[n][i] =
          exp_of(scores[n][i] - row.peak - row.log_sum) * (changes[n][i] - row.mean_grad);
    });
    add_weighted_rows<T, kSize, kKeys>(sums, changes, keys(buffer));
  });
  unrolled<2>([&](int half) {
    head.write_row<T, kSize, true>(p.query_grad, own + 8 * half, sums, half, p.scale);
  });
}

template <class T, int kUnits, bool kAddsMask, int kParts>
OF_ATTENTION_KERNEL attention_key_grad(OF_PARAMS AttentionParams p) {
  constexpr int kSize = kUnits * kHeadUnit;
  constexpr int kRows = streamed_rows(sizeof(T), kSize, true);
  constexpr int kPitch = kPitchOf<T, kSize>;
  constexpr bool kForKeys = (kParts & kKeyGradPart) != 0;
  constexpr bool kForValues = (kParts & kValueGradPart) != 0;
  Long index = blockIdx.x;
  const int first_key = int(p.tiles.split(index)) * kOwnRows;
  const Head head(p, index);
  const int own = first_key + warp_index() * 16 + fragment_row();
  char* const keys = dynamic_shared();
  char* const values = keys + kOwnRows * kPitch;
  const auto queries = [&](int buffer) {
    return values + (kOwnRows + 2 * buffer * kRows) * kPitch;
  };
  const auto grads = [&](int buffer) { return queries(buffer) + kRows * kPitch; };
  const auto facts = [&](int buffer) {
    return reinterpret_cast<RowFacts*>(queries(2)) + buffer * kRows;
  };
  const int warp_offset = warp_index() * 16 * kPitch;

  head.fetch<T, kSize, kOwnRows, false>(keys, p.key, first_key);
  head.fetch<T, kSize, kOwnRows, false>(values, p.value, first_key);
  const int begin =
      p.causal ? int(min(first_key * p.group.value, Long(p.rows))) / kRows * kRows : 0;
  Fragment key_sums[kSize / 8] = {};
  Fragment value_sums[kSize / 8] = {};
  const auto fetch = [&](int first, int buffer) {
    head.fetch<T, kSize, kRows, true>(queries(buffer), p.query, first);
    head.fetch<T, kSize, kRows, true>(grads(buffer), p.output_grad, first);
    const int row = first + threadIdx.x;
    if (threadIdx.x >= kRows) return;
    start_copy(reinterpret_cast<char*>(facts(buffer) + threadIdx.x),
               p.facts + index * p.rows + min(row, p.rows - 1), row < p.rows);
  };
  stream_tiles<kRows>(begin, p.rows, fetch, [&](int first, int buffer) {
    Fragment weights[kRows / 8];
    if (!head.score<T, kSize, kRows, true, kAddsMask>(weights, keys + warp_offset, queries(buffer),
                                                      own, first)) {
      return;
    }
    Fragment changes[kRows / 8] = {};
    if constexpr (kForKeys)
      add_row_products<T, kSize, kRows>(changes, values + warp_offset, grads(buffer));
    const RowFacts* mine = facts(buffer) + fragment_column();
    const auto differentiate = [&](auto factor_of) {
      for_each_element<kRows>([&](int n, int i, int half, int column) {
        const RowFacts row = mine[column];
        const float weight = exp_of(weights[n][i] - row.peak - row.log_sum);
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
    if constexpr (kForValues)
      add_weighted_rows<T, kSize, kRows>(value_sums, weights, grads(buffer));
    if constexpr (kForKeys) add_weighted_rows<T, kSize, kRows>(key_sums, changes, queries(buffer));
  });
  unrolled<2>([&](int half) {
    const int key = own + 8 * half;
    if constexpr (kForKeys)
      head.write_row<T, kSize, false>(p.key_grad, key, key_sums, half, p.scale);
    if constexpr (kForValues)
      head.write_row<T, kSize, false>(p.value_grad, key, value_sums, half, 1);
  });
}

#endif

}  // namespace oneflow::cuda
