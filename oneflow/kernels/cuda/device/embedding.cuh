#pragma once

// An embedding table's gradient, from lookups sorted by row. A thread adds up one pack of one row,
// so nothing is atomic, and the table is written once with no zeroing before it. A frequent row
// would keep its threads long after the others, so each chunk of sorted lookups that lies within
// one row is added up first.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

inline constexpr int kLookupsPerChunk = 64;

struct EmbeddingGradParams {
  void* table;
  const void* grads;
  const Long* sorted;
  const Long* positions;
  Long* starts;      // [rows + 1]: the first lookup of each row
  void* chunk_sums;  // [count / kLookupsPerChunk, width]
  Long rows;
  Long count;
  Divisor packs;  // in a row
  Long padding;
  bool average;
};

#ifdef __CUDACC_RTC__

OF_KERNEL find_row_starts(OF_PARAMS EmbeddingGradParams p) {
  const Long row = global_thread();
  if (row > p.rows) return;
  Long low = 0;
  for (Long high = p.count; low < high;) {
    const Long middle = (low + high) / 2;
    if (p.sorted[middle] < row) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  p.starts[row] = low;
}

// Adds one pack of each of the rows row_of(first) to row_of(last - 1) of `matrix`.
template <class T, class A, int kWidth, class RowOf>
OF_DEVICE void add_rows(Pack<A, kWidth>& sums, const void* matrix, Long packs, Long pack,
                        Long first, Long last, RowOf row_of) {
#pragma unroll 4
  for (Long i = first; i < last; ++i) {
    const auto terms = load<T, kWidth>(matrix, (row_of(i) * packs + pack) * kWidth);
    unrolled<kWidth>([&](int lane) { sums[lane] += cast<A>(terms[lane]); });
  }
}

template <class T, int kWidth>
OF_KERNEL add_chunks(OF_PARAMS EmbeddingGradParams p) {
  Long chunk = global_thread();
  const Long pack = p.packs.split(chunk);
  const Long first = chunk * kLookupsPerChunk;
  const Long last = first + kLookupsPerChunk;
  if (last > p.count || p.sorted[first] != p.sorted[last - 1] || p.sorted[first] == p.padding)
    return;
  Pack<Math<T>, kWidth> sums = {};
  add_rows<T>(sums, p.grads, p.packs.value, pack, first, last,
              [&](Long i) { return p.positions[i]; });
  store(p.chunk_sums, global_thread() * kWidth, sums);
}

template <class T, int kWidth>
OF_KERNEL embedding_grad(OF_PARAMS EmbeddingGradParams p) {
  using A = Math<T>;
  Long row = global_thread();
  const Long pack = p.packs.split(row);
  if (row >= p.rows) return;
  const Long first = p.starts[row];
  const Long last = row == p.padding ? first : p.starts[row + 1];
  Pack<T, kWidth> result = {};
  if (first < last) {
    const Long first_chunk = (first + kLookupsPerChunk - 1) / kLookupsPerChunk;
    const Long last_chunk = max(last / kLookupsPerChunk, first_chunk);
    const auto position = [&](Long i) { return p.positions[i]; };
    const Long packs = p.packs.value;
    Pack<A, kWidth> sums = {};
    add_rows<T>(sums, p.grads, packs, pack, first, min(first_chunk * kLookupsPerChunk, last),
                position);
    add_rows<A>(sums, p.chunk_sums, packs, pack, first_chunk, last_chunk, [](Long i) { return i; });
    add_rows<T>(sums, p.grads, packs, pack, last_chunk * kLookupsPerChunk, last, position);
    unrolled<kWidth>([&](int lane) {
      result[lane] = cast<T>(p.average ? sums[lane] / A(last - first) : sums[lane]);
    });
  }
  store(p.table, global_thread() * kWidth, result);
}

#endif

}  // namespace oneflow::cuda
