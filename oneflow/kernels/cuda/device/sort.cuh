#pragma once

// A stable merge sort of rows. In each launch a thread works out where its one element belongs and
// writes it there. Places are distinct and a launch never writes what it reads.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/keys.cuh"
#endif

namespace oneflow::cuda {

struct SortParams {
  void* values;
  Long* indices;
  const void* input;
  const Long* input_indices;  // null if they are the positions
  Long rows;
  Long length;
  Divisor threads;  // of a row: its length, for sort_groups rounded up to whole groups
  Long group;       // a power of two: rows come out sorted in groups of this many elements
  Long kept;        // of each row
  bool descending;
  // If not null, the one place of each row whose index is wanted, without its value.
  const Long* ranks;
};

#ifdef __CUDACC_RTC__

template <class T>
struct SortedElement {
  OF_DEVICE explicit SortedElement(const SortParams& given) : p(given), row(global_thread()) {
    own = p.threads.split(row);
    present = row < p.rows && own < p.length;
    begin = own & ~(p.group - 1);
    end = min(begin + p.group, p.length);
  }

  OF_DEVICE T at(Long i) const { return static_cast<const T*>(p.input)[row * p.length + i]; }
  OF_DEVICE Key<T> key_at(Long i) const { return key_of(at(i), p.descending); }
  OF_DEVICE void move_to(Long place) const {
    if (p.ranks != nullptr) {
      if (place == p.ranks[row]) p.indices[row] = own;
    } else if (place < p.kept) {
      static_cast<T*>(p.values)[row * p.kept + place] = at(own);
      p.indices[row * p.kept + place] =
          p.input_indices == nullptr ? own : p.input_indices[row * p.length + own];
    }
  }

  const SortParams& p;
  Long row, own, begin, end;
  bool present;
};

// Counts, within the group, the elements that go before the thread's own. A block has whole groups.
template <class T>
OF_KERNEL sort_groups(OF_PARAMS SortParams p) {
  __shared__ Key<T> keys[kThreads];
  const SortedElement<T> element(p);
  const Key<T> key = keys[threadIdx.x] = element.present ? element.key_at(element.own) : 0;
  __syncthreads();
  if (!element.present) return;
  const int own = int(element.own - element.begin);
  const int count = int(element.end - element.begin);
  const Key<T>* group = keys + (threadIdx.x - own);
  int before = 0;
#pragma unroll 8
  for (int i = 0; i < count; ++i) before += group[i] < key || (group[i] == key && i < own) ? 1 : 0;
  element.move_to(element.begin + before);
}

// Both halves of the group are sorted, so a binary search in the other is enough.
template <class T>
OF_KERNEL merge_groups(OF_PARAMS SortParams p) {
  const SortedElement<T> element(p);
  if (!element.present) return;
  const Key<T> key = element.key_at(element.own);
  const Long middle = min(element.begin + p.group / 2, element.end);
  const bool is_early = element.own < middle;
  Long low = is_early ? middle : element.begin;
  Long high = is_early ? element.end : middle;
  while (low < high) {
    const Long probe = (low + high) / 2;
    const Key<T> other = element.key_at(probe);
    if (other < key || (other == key && !is_early)) {
      low = probe + 1;
    } else {
      high = probe;
    }
  }
  element.move_to(element.own + low - middle);
}

#endif

}  // namespace oneflow::cuda
