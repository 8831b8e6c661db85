#pragma once

#include "oneflow/kernels/cuda/device/launch.cuh"
#include "oneflow/kernels/detection_math.h"

namespace oneflow::cuda {

// Bit j of word w in a row of `overlaps` is set if the row's box would suppress box 64 * w + j. The
// words before a box's own are never written or read.
struct SuppressionParams {
  static constexpr int kWordBits = 64;

  bool* kept;
  const void* boxes;
  const Long* classes;
  unsigned long long* overlaps;
  unsigned long long* removed;  // one row
  Long count;
  Long words;
  double limit;
};

#ifdef __CUDACC_RTC__

// A thread takes one step, and neighbours take neighbouring positions. Sums that must have the same
// order in every run are made by a thread for each lane, which races with nobody.
template <class T, int kJob, bool kByLane>
OF_KERNEL sample_image(OF_PARAMS detection::Work w) {
  constexpr auto kKind = detection::Job(kJob);
  const Long item = global_thread();
  if constexpr (kByLane) {
    for (Long step = 0; item < w.lanes && step < w.steps; ++step)
      detection::run_step<kKind, T>(w, item, step, [](T* address, T value) { *address += value; });
  } else if (item < w.lanes * w.steps) {
    detection::run_step<kKind, T>(w, item / w.steps, item % w.steps,
                                  [](T* address, T value) { atomicAdd(address, value); });
  }
}

// A thread makes one word. Those of a warp compare their own boxes with the same 64.
template <class T>
OF_KERNEL find_overlaps(OF_PARAMS SuppressionParams p) {
  const Long box = global_thread() % p.count;
  const Long word = global_thread() / p.count;
  if (word >= p.words || word < box / p.kWordBits) return;
  const T* boxes = static_cast<const T*>(p.boxes);
  unsigned long long bits = 0;
  for (int bit = 0; bit < p.kWordBits; ++bit) {
    const Long other = word * p.kWordBits + bit;
    if (other <= box || other >= p.count) continue;
    if (p.classes != nullptr && p.classes[other] != p.classes[box]) continue;
    if (detection::overlap(boxes + 4 * box, boxes + 4 * other, p.limit)) bits |= 1ULL << bit;
  }
  p.overlaps[box * p.words + word] = bits;
}

// One block settles 64 boxes at a time. Every thread works out which of them stay, and then marks
// what those suppress in its share of the later words.
OF_KERNEL sweep_overlaps(OF_PARAMS SuppressionParams p) {
  __shared__ unsigned long long own[SuppressionParams::kWordBits];
  for (Long word = threadIdx.x; word < p.words; word += kThreads) p.removed[word] = 0;
  for (Long word = 0; word < p.words; ++word) {
    const Long first = word * p.kWordBits;
    const int boxes = p.count - first < p.kWordBits ? int(p.count - first) : p.kWordBits;
    __syncthreads();
    if (threadIdx.x < boxes) own[threadIdx.x] = p.overlaps[(first + threadIdx.x) * p.words + word];
    __syncthreads();
    unsigned long long removed = p.removed[word];
    for (int i = 0; i < boxes; ++i) removed |= (removed >> i & 1) != 0 ? 0 : own[i];
    if (threadIdx.x < boxes) p.kept[first + threadIdx.x] = (removed >> threadIdx.x & 1) == 0;
    for (Long later = word + 1 + threadIdx.x; later < p.words; later += kThreads) {
      unsigned long long bits = p.removed[later];
#pragma unroll 8
      for (int i = 0; i < boxes; ++i) {
        const unsigned long long row = p.overlaps[(first + i) * p.words + later];
        bits |= (removed >> i & 1) != 0 ? 0 : row;
      }
      p.removed[later] = bits;
    }
  }
}

#endif

}  // namespace oneflow::cuda
