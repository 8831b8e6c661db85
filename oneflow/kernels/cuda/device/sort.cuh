#pragma once

// A stable merge sort of rows. In each launch a thread works out where its one element belongs and
// writes it there. Places are distinct and a launch never writes what it reads, so threads need
// not cooperate.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

struct SortParams {
  void* values;
  Long* indices;
  const void* input;
  const Long* input_indices;  // null if they are the positions
  Long count;
  Divisor length;
  Long group;  // a power of two: rows come out sorted in groups of this many elements
  Long kept;   // of each row
  bool merges;
  bool descending;
};

#ifdef __CUDACC_RTC__

// The first launch counts, within the group, the elements that go before the thread's own. A later
// one finds both halves of the group sorted, and needs only a binary search in the other half.
template <class T>
OF_KERNEL sort_groups(OF_PARAMS SortParams p) {
  const Long position = global_thread();
  if (position >= p.count) return;
  const Long row = p.length.divide(position) * p.length.value;
  const Long own = position - row;
  const Long begin = own & ~(p.group - 1);
  const Long end = min(begin + p.group, p.length.value);
  const Math<T> value = read<T>(p.input, position);

  const auto less = [](Math<T> a, Math<T> b) {
    return a < b || (math::is_nan(b) && !math::is_nan(a));
  };
  const auto goes_before = [&](Long i) {
    const Math<T> other = read<T>(p.input, row + i);
    if (less(other, value)) return !p.descending;
    if (less(value, other)) return p.descending;
    return i < own;
  };

  Long place = begin;
  if (!p.merges) {
    for (Long i = begin; i < end; ++i) place += goes_before(i) ? 1 : 0;
  } else {
    const Long middle = min(begin + p.group / 2, end);
    const Long other_begin = own < middle ? middle : begin;
    Long low = other_begin;
    Long high = own < middle ? end : middle;
    while (low < high) {
      const Long probe = (low + high) / 2;
      if (goes_before(probe)) {
        low = probe + 1;
      } else {
        high = probe;
      }
    }
    place += own - (own < middle ? begin : middle) + (low - other_begin);
  }
  if (place >= p.kept) return;
  place += p.length.divide(position) * p.kept;
  static_cast<T*>(p.values)[place] = static_cast<const T*>(p.input)[position];
  p.indices[place] = p.input_indices == nullptr ? own : p.input_indices[position];
}

#endif

}  // namespace oneflow::cuda
