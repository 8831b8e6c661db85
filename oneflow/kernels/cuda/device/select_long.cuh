#pragma once

// Finds elements by their rank in rows that are too long for one block (see select.cuh). Each byte
// of the key takes a launch, whose blocks add their chunks' digits to the row's histogram. Two more
// count and write the chosen. So the input is read a few times, and nothing of its size is written.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/keys.cuh"
#include "oneflow/kernels/cuda/device/prefix.cuh"
#endif

namespace oneflow::cuda {

// Of a chunk's keys: those before the one at the rank, and those equal to it.
struct ChosenCounts {
  Long before;
  Long equal;
};

struct SelectLongParams {
  void* values;  // [rows, kept], in their old order
  Long* indices;
  const void* input;
  // If not null, the one place of each row whose index is wanted, without its value.
  const Long* ranks;
  unsigned long long* histograms;  // [rows, bytes, 256], which start as zeros
  ChosenCounts* counts;            // [rows, chunks]
  Long length;
  Long chunk;  // below 2^31
  Long kept;
  Divisor chunks;
  // The bytes of the key that are known. One more than it has means that the counts are too.
  int launch;
  bool descending;
};

#ifdef __CUDACC_RTC__

template <class T>
struct LongRow {
  static constexpr int kBytes = sizeof(T);

  // Every block works out for itself what the earlier launches have found.
  OF_DEVICE explicit LongRow(const SelectLongParams& given) : p(given), row(blockIdx.x) {
    chunk = p.chunks.split(row);
    elements = static_cast<const T*>(p.input) + row * p.length + chunk * p.chunk;
    size = int(min(p.chunk, p.length - chunk * p.chunk));
    rank = p.ranks != nullptr ? p.ranks[row] : p.kept - 1;
    __shared__ Long chosen[2];
#pragma unroll 1
    for (int i = 0; i < min(p.launch, kBytes); ++i) {
      const Long count = Long(histogram(i)[threadIdx.x]);
      const Long before = sum_over_block(count).before;
      if (before <= rank && rank - before < count) {
        chosen[0] = threadIdx.x;
        chosen[1] = before;
      }
      __syncthreads();
      key |= Key<T>(chosen[0]) << 8 * (kBytes - 1 - i);
      known |= Key<T>(0xff) << 8 * (kBytes - 1 - i);
      rank -= chosen[1];
    }
  }

  OF_DEVICE unsigned long long* histogram(int i) const {
    return p.histograms + (row * kBytes + i) * kThreads;
  }

  template <class Visit>
  OF_DEVICE void for_each_key(Visit visit) const {
    constexpr int kInFlight = 8;
    for (int first = threadIdx.x; first < size; first += kInFlight * kThreads) {
      T held[kInFlight];
      unrolled<kInFlight>([&](int k) { held[k] = elements[min(first + k * kThreads, size - 1)]; });
      unrolled<kInFlight>([&](int k) {
        if (first + k * kThreads < size) visit(key_of(held[k], p.descending));
      });
    }
  }

  OF_DEVICE void count_digits() const {
    __shared__ unsigned counts[kThreads];
    counts[threadIdx.x] = 0;
    __syncthreads();
    for_each_key([&](Key<T> own) {
      if ((own & known) == key) atomicAdd(&counts[digit_of(own, kBytes - 1 - p.launch)], 1U);
    });
    __syncthreads();
    const unsigned long long count = counts[threadIdx.x];
    if (count != 0) atomicAdd(histogram(p.launch) + threadIdx.x, count);
  }

  // Both counts in one number, those of the equal keys in its upper half.
  OF_DEVICE Long count_of(Key<T> own) const { return own < key ? 1 : Long(own == key) << 32; }

  OF_DEVICE void count_chosen() const {
    Long own = 0;
    for_each_key([&](Key<T> other) { own += count_of(other); });
    const Long total = sum_over_block(own).total;
    if (threadIdx.x == 0) p.counts[blockIdx.x] = {total & 0xffffffff, total >> 32};
  }

  OF_DEVICE void write_chosen() const {
    ChosenCounts earlier{0, 0};
    for (Long i = threadIdx.x; i < chunk; i += kThreads) {
      earlier.before += p.counts[blockIdx.x - chunk + i].before;
      earlier.equal += p.counts[blockIdx.x - chunk + i].equal;
    }
    earlier = {sum_over_block(earlier.before).total, sum_over_block(earlier.equal).total};
    const ChosenCounts all = p.counts[blockIdx.x];
    const bool has_equals = all.equal != 0 && earlier.equal <= rank;
    if (p.ranks != nullptr ? !has_equals || earlier.equal + all.equal <= rank
                           : !has_equals && all.before == 0) {
      return;
    }
    Long passed = 0;
    for (int first = 0; first < size; first += kThreads) {
      const int i = first + threadIdx.x;
      const Long count = i < size ? count_of(key_of(elements[i], p.descending)) : 0;
      if (__syncthreads_or(count != 0) == 0) continue;
      const Prefix<Long> prefix = sum_over_block(count);
      const Long equal = earlier.equal + ((passed + prefix.before) >> 32);
      const Long place =
          earlier.before + ((passed + prefix.before) & 0xffffffff) + min(equal, rank + 1);
      passed += prefix.total;
      if (p.ranks != nullptr) {
        if (count > 1 && equal == rank) p.indices[row] = chunk * p.chunk + i;
      } else if (count == 1 || (count != 0 && equal <= rank)) {
        static_cast<T*>(p.values)[row * p.kept + place] = elements[i];
        p.indices[row * p.kept + place] = chunk * p.chunk + i;
      }
    }
  }

  const SelectLongParams& p;
  Long row;
  Long chunk;
  const T* elements;
  int size;
  Long rank;  // among the keys that match so far
  Key<T> key = 0;
  Key<T> known = 0;
};

template <class T>
OF_KERNEL select_long(OF_PARAMS SelectLongParams p) {
  const LongRow<T> row(p);
  if (p.launch < int(sizeof(T))) return row.count_digits();
  p.launch == int(sizeof(T)) ? row.count_chosen() : row.write_chosen();
}

#endif

}  // namespace oneflow::cuda
