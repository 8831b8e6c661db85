#pragma once

// Index checks, gathers and scatters, one element or pack per thread. Threads follow the order in
// memory of the operand that is not indexed, so at least that side is coalesced.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

inline constexpr int kMaxIndices = 12;

struct ArmGuardParams {
  Guard guard;
  unsigned long long* tripped;
};

struct ClearFaultsParams {
  unsigned long long* failed_bits;
  unsigned long long mask;
};

struct CheckIndexParams {
  Long* output;
  const Long* input;
  Long count;
  Long lowest;
  Long size;
  unsigned long long* failed_bits;
  unsigned long long own_bit;
  Long* record;  // a FaultRecord: the value, then the flag
};

struct IndexParams {
  void* plain;  // a gather's output, or a scatter's values
  void* indexed;
  const Long* indices[kMaxIndices];
  Long index_strides[kMaxIndices];
  Long count;
  Guard guard;
  Layout<2 + kMaxIndices> layout;  // operands in the order above
};

struct OrderedScatterParams {
  IndexParams scatter;
  Long* targets;          // offsets in the destination
  const Long* positions;  // once `targets` is sorted, where each came from
};

#ifdef __CUDACC_RTC__

OF_KERNEL arm_guard(OF_PARAMS ArmGuardParams p) {
  if (global_thread() == 0) *p.tripped = p.guard.tripped();
}

OF_KERNEL clear_faults(OF_PARAMS ClearFaultsParams p) {
  if (global_thread() == 0) *p.failed_bits &= ~p.mask;
}

// Of the threads that meet a bad index, only the one that sets the bit writes the record.
OF_KERNEL check_index(OF_PARAMS CheckIndexParams p) {
  const Long i = global_thread();
  if (i >= p.count) return;
  const Long index = p.input[i];
  if (index >= p.lowest && index < p.size) {
    p.output[i] = index < 0 ? index + p.size : index;
    return;
  }
  p.output[i] = 0;
  if ((atomicOr(p.failed_bits, p.own_bit) & p.own_bit) == 0) {
    p.record[0] = index;
    __threadfence_system();
    p.record[1] = 1;
  }
}

struct IndexedPair {
  Long plain;
  Long indexed;
};

template <int kIndices>
OF_DEVICE IndexedPair follow_indices(const IndexParams& p, Long position) {
  Long offsets[2 + kIndices];
  p.layout.locate(position, offsets);
  unrolled<kIndices>(
      [&](int k) { offsets[1] += p.indices[k][offsets[2 + k]] * p.index_strides[k]; });
  return {offsets[0], offsets[1]};
}

template <class T>
OF_DEVICE void add_atomically(T* address, T value) {
  if constexpr (kSame<T, bool>) {
    // All the threads that write store the same value.
    if (value) *address = true;
  } else if constexpr (kSame<T, Long>) {
    atomicAdd(reinterpret_cast<unsigned long long*>(address), (unsigned long long)value);
  } else if constexpr (sizeof(T) >= 4) {
    atomicAdd(address, value);
  } else {
    // Swaps the aligned word around the element. Its other bytes are written back as they were.
    // Every allocator hands out whole words.
    const unsigned long long byte = reinterpret_cast<unsigned long long>(address);
    unsigned* word = reinterpret_cast<unsigned*>(byte & ~3ULL);
    const unsigned shift = 8 * unsigned(byte & 3);
    const unsigned mask = ((1U << 8 * sizeof(T)) - 1) << shift;
    unsigned seen = *word;
    unsigned expected;
    do {
      expected = seen;
      unsigned bits = (expected & mask) >> shift;
      T element;
      memcpy(&element, &bits, sizeof(T));
      element = cast<T>(cast<Math<T>>(element) + cast<Math<T>>(value));
      memcpy(&bits, &element, sizeof(T));
      seen = atomicCAS(word, expected, (expected & ~mask) | bits << shift);
    } while (seen != expected);
  }
}

template <class T, int kIndices, int kWidth>
OF_KERNEL gather(OF_PARAMS IndexParams p) {
  if (global_thread() >= p.count) return;
  const IndexedPair at = follow_indices<kIndices>(p, global_thread());
  store(p.plain, at.plain, load<T, kWidth>(p.indexed, at.indexed));
}

// Without kAccumulate, threads that share a destination race, and one whole element wins.
template <class T, int kIndices, bool kAccumulate>
OF_KERNEL scatter(OF_PARAMS IndexParams p) {
  if (global_thread() >= p.count || p.guard.tripped()) return;
  const IndexedPair at = follow_indices<kIndices>(p, global_thread());
  const T value = static_cast<const T*>(p.plain)[at.plain];
  T* destination = static_cast<T*>(p.indexed) + at.indexed;
  if constexpr (kAccumulate) {
    add_atomically(destination, value);
  } else {
    *destination = value;
  }
}

template <int kIndices>
OF_KERNEL list_targets(OF_PARAMS OrderedScatterParams p) {
  const Long i = global_thread();
  if (i < p.scatter.count) p.targets[i] = follow_indices<kIndices>(p.scatter, i).indexed;
}

// The thread at the start of each run of equal targets takes the whole run, so nothing races.
template <class T, bool kAccumulate>
OF_KERNEL scatter_in_order(OF_PARAMS OrderedScatterParams p) {
  const Long first = global_thread();
  if (first >= p.scatter.count || p.scatter.guard.tripped()) return;
  const Long target = p.targets[first];
  if (first > 0 && p.targets[first - 1] == target) return;
  const auto value_at = [&](Long i) {
    Long offset[1];
    p.scatter.layout.locate(p.positions[i], offset);
    return static_cast<const T*>(p.scatter.plain)[offset[0]];
  };
  Long end = first + 1;
  while (end < p.scatter.count && p.targets[end] == target) ++end;
  if constexpr (kAccumulate) {
    Math<T> sum = read<T>(p.scatter.indexed, target);
    for (Long i = first; i < end; ++i) sum += cast<Math<T>>(value_at(i));
    write<T>(p.scatter.indexed, target, sum);
  } else {
    static_cast<T*>(p.scatter.indexed)[target] = value_at(end - 1);
  }
}

#endif

}  // namespace oneflow::cuda
