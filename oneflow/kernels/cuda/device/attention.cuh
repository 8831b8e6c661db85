#pragma once

// Attention's forward pass for any lengths and mask. A block reads its queries once, and the keys
// and values once for every kOwnRows rows, mostly from the L2 cache. No score leaves the registers.
//
// With few queries, as in generating text, there are too few such blocks to fill the device. The
// keys are then split among blocks, and a second kernel joins their results.

#include "oneflow/kernels/cuda/device/attention_tiles.cuh"

namespace oneflow::cuda {

constexpr int attention_shared_bytes(int item, int size, bool backward) {
  const int streamed = streamed_rows(item, size, backward);
  return ((backward ? 2 : 1) * kOwnRows + 4 * streamed) * (size * item + 16) +
         (backward ? 2 * streamed * static_cast<int>(sizeof(RowFacts)) : 0);
}

#ifdef __CUDACC_RTC__

// One thread makes each word.
OF_KERNEL pack_mask(OF_PARAMS AttentionParams p) {
  Long batch = global_thread();
  const int own = p.bit_sizes[3].split(batch);
  const int first = p.bit_sizes[2].split(batch) * 64;
  const Long own_head = p.bit_sizes[1].split(batch);
  if (batch >= p.bit_sizes[0].value) return;
  const Head head(p, batch * p.heads.value + own_head);
  const auto* mask = static_cast<const unsigned char*>(p.mask);
  const auto address = [&](int other) {
    return mask + (p.keys_own ? head.mask_offset(other, own) : head.mask_offset(own, other));
  };
  const int count = min((p.keys_own ? p.rows : p.keys) - first, 64);
  Bits bits = 0;
  if (!p.keys_own && p.mask_strides[3] == 1 && count == 64 && Long(address(first)) % 16 == 0) {
    const auto bytes = load<unsigned, 16>(address(first), 0);
    // The product gathers the lowest bits of four bytes.
    unrolled<16>(
        [&](int k) { bits |= Bits((bytes[k] & 0x01010101U) * 0x01020408U >> 24) << 4 * k; });
  } else {
#pragma unroll 8
    for (int k = 0; k < count; ++k) bits |= Bits(*address(first + k) != 0) << k;
  }
  p.bits[global_thread()] = bits;
}

// A row that sees no key gets a sum that makes every weight 0.
OF_DEVICE void note_log_sum_exp(const Head& head, int row, float peak, float sum) {
  if (head.p.log_sum_exp == nullptr) return;
  const Pack<float, 2> terms{{sum == 0 ? 0 : peak, sum == 0 ? highest<float>() : log2f(sum)}};
  store(head.p.log_sum_exp, 2 * head.place(row), terms);
}

template <class T, int kUnits, bool kAddsMask>
OF_ATTENTION_KERNEL attention(OF_PARAMS AttentionParams p) {
  constexpr int kSize = kUnits * kHeadUnit;
  constexpr int kKeys = streamed_rows(sizeof(T), kSize, false);
  using Streamed = Tile<T, kKeys, kSize>;
  const Head head(p, quotient(blockIdx.x, p.tiles));
  // Under a causal mask the last rows have the most work, so they start first.
  const int first_row = ((head.index + 1) * int(p.tiles.value) - 1 - blockIdx.x) * kOwnRows;
  const int own = first_row + Head::own_row();
  const Tile<T, kOwnRows, kSize> queries{dynamic_shared()};
  const auto keys = [&](int buffer) {
    return Streamed{queries.end() + 2 * buffer * Streamed::kBytes};
  };
  const auto values = [&](int buffer) { return Streamed{keys(buffer).end()}; };

  head.fetch<true>(queries, p.query, first_row);
  unsigned row_keys[2] = {};
  if (p.seed != nullptr)
    unrolled<2>([&](int half) { row_keys[half] = dropout_key(p, head.place(own + 8 * half)); });
  Fragment sums[kSize / 8] = {};
  float peaks[2] = {lowest<float>(), lowest<float>()};
  float totals[2] = {};
  const auto fetch = [&](int first, int buffer) {
    head.fetch<false>(keys(buffer), p.key, first);
    head.fetch<false>(values(buffer), p.value, first);
  };
  const auto use = [&](int first, int buffer, const Sight& sight) {
    Fragment weights[kKeys / 8];
    multiply_rows(weights, queries, keys(buffer));
    await_products<T>(weights);
    head.mask<T, kKeys, false, kAddsMask>(weights, sight, own, first);
    float shifts[2] = {peaks[0], peaks[1]};
    for_each_element<kKeys>(
        [&](int n, int i, int half, int) { shifts[half] = fmaxf(shifts[half], weights[n][i]); });
    unrolled<2>([&](int half) {
      const float peak = across_row(shifts[half], [](float a, float b) { return fmaxf(a, b); });
      shifts[half] = peak == lowest<float>() ? 0 : peak;
      const float decay = power_of_2((peaks[half] - shifts[half]) * p.exponent_scale);
      peaks[half] = peak;
      totals[half] *= decay;
      unrolled<kSize / 4>([&](int k) { sums[k / 2][2 * half + k % 2] *= decay; });
    });
    for_each_element<kKeys>([&](int n, int i, int half, int) {
      totals[half] += weights[n][i] = power_of_2((weights[n][i] - shifts[half]) * p.exponent_scale);
    });
    if (p.seed != nullptr) {
      for_each_element<kKeys>([&](int n, int i, int half, int column) {
        if (!is_kept(p, row_keys[half], first + fragment_column() + column)) weights[n][i] = 0;
      });
    }
    add_weighted_rows(sums, weights, values(buffer));
    await_products<T>(sums);
  };
  const int begin = blockIdx.y * p.keys_per_split;
  head.stream<T, kKeys, false, kAddsMask>(first_row, begin, min(begin + p.keys_per_split, p.keys),
                                          fetch, use);

  float factors[2];
  unrolled<2>([&](int half) {
    const int row = own + 8 * half;
    const float total = row_sum(totals[half]);
    factors[half] = total == 0 ? 0 : p.kept_scale / total;
    if (row >= p.rows) return;
    if (p.splits == 1) {
      if (fragment_column() == 0) note_log_sum_exp(head, row, peaks[half], total);
      return;
    }
    float* partial =
        p.partials + ((blockIdx.y * p.all_heads + head.index) * p.rows + row) * (p.value.size + 2);
    if (fragment_column() == 0) partial[0] = peaks[half];
    if (fragment_column() == 0) partial[1] = total;
    unrolled<kSize / 4>([&](int k) {
      const int column = k / 2 * 8 + fragment_column() + k % 2;
      if (column < p.value.size) partial[2 + column] = sums[k / 2][2 * half + k % 2];
    });
  });
  if (p.splits == 1) head.write<true>(p.output, first_row, sums, factors[0], factors[1], queries);
}

// One thread for each element of the output.
template <class T>
OF_KERNEL join_attention(OF_PARAMS AttentionParams p) {
  const int column = global_thread() % p.value.size;
  const Long all_row = global_thread() / p.value.size;
  if (all_row >= p.all_heads * p.rows) return;
  const Long stride = p.all_heads * p.rows * (p.value.size + 2);
  const float* partial = p.partials + all_row * (p.value.size + 2);
  float peak = lowest<float>();
#pragma unroll 8
  for (int k = 0; k < p.splits; ++k) peak = fmaxf(peak, partial[k * stride]);
  if (peak == lowest<float>()) peak = 0;
  float total = 0;
  float sum = 0;
#pragma unroll 8
  for (int k = 0; k < p.splits; ++k) {
    const float decay = power_of_2((partial[k * stride] - peak) * p.exponent_scale);
    total += decay * partial[k * stride + 1];
    sum += decay * partial[k * stride + 2 + column];
  }
  const Head head(p, all_row / p.rows);
  const int row = all_row % p.rows;
  write<T>(head.start_of<T, true>(p.output, row), column,
           total == 0 ? 0 : sum * (p.kept_scale / total));
  if (column == 0) note_log_sum_exp(head, row, peak, total);
}

// Writes which weights dropout keeps to `output`, which is contiguous.
OF_KERNEL attention_kept(OF_PARAMS AttentionParams p) {
  const Long place = global_thread() / p.keys;
  if (place >= p.all_heads * p.queries) return;
  static_cast<bool*>(p.output.data)[global_thread()] =
      is_kept(p, dropout_key(p, place), global_thread() % p.keys);
}

#endif

}  // namespace oneflow::cuda
