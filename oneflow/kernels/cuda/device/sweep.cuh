#pragma once

// A team's pass over a long row that may start at any address and have any length, such as a row
// of a matrix with 50257 columns. All of it but a few elements at each end moves in whole packs.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

// A run is a row, and its length counts elements.
struct CopyRowsParams {
  void* target;
  const void* source;
  Long target_stride;
  Long source_stride;
  Runs rows;
};

#ifdef __CUDACC_RTC__

// The lanes of a pack in which both types move at most kPackBytes.
template <class A, class B = A>
inline constexpr int kPackWidth = kPackBytes / int(sizeof(A) > sizeof(B) ? sizeof(A) : sizeof(B));

template <class P>
inline constexpr int kLanesOf = sizeof(P) / sizeof(P::lanes[0]);

// How many elements lie between `row` and the first address at which a pack is aligned.
template <int kWidth, class T>
OF_DEVICE int lead_of(const T* row) {
  return int((0 - reinterpret_cast<unsigned long long>(row) / sizeof(T)) % kWidth);
}

// Without kAligned the lanes are loaded singly. A warp still uses every byte that it brings into
// the L1 cache, so device memory sees the same traffic.
template <int kWidth, bool kAligned, class T>
OF_DEVICE Pack<T, kWidth> fetch(const T* first) {
  if constexpr (kAligned) {
    return load<T, kWidth>(first, 0);
  } else {
    Pack<T, kWidth> pack;
    unrolled<kWidth>([&](int lane) { pack[lane] = first[lane]; });
    return pack;
  }
}

template <int kWidth, class T>
OF_DEVICE Pack<T, kWidth> fetch_anywhere(const T* first) {
  return lead_of<kWidth>(first) == 0 ? fetch<kWidth, true>(first) : fetch<kWidth, false>(first);
}

// Several loads are issued before the first is used, so that their latencies overlap.
template <int kWidth, bool kAligned, class T, class Use>
OF_DEVICE void sweep_packs(const Team& team, const T* row, Long begin, Long end, Use use) {
  constexpr int kInFlight = kAligned ? 4 : 2;
  const int step = team.size * kWidth;
  Long column = begin + team.member() * kWidth;
#pragma unroll 1
  for (; column + (kInFlight - 1) * step < end; column += kInFlight * step) {
    Pack<T, kWidth> packs[kInFlight];
    unrolled<kInFlight>(
        [&](int k) { packs[k] = fetch<kWidth, kAligned>(row + column + k * step); });
    unrolled<kInFlight>([&](int k) { use(column + k * step, packs[k]); });
  }
#pragma unroll 1
  for (; column < end; column += step) use(column, fetch<kWidth, kAligned>(row + column));
}

// Calls use(column, pack) for this thread's share of `row`, with packs of kWidth elements or of
// one. The wide ones lie where they are aligned in `guide`: the row itself, or one that `use`
// writes.
template <int kWidth, class T, class Guide, class Use>
OF_DEVICE void sweep(const Team& team, const T* row, const Guide* guide, Long length, Use use) {
  const Long begin = min(Long(lead_of<kWidth>(guide)), length);
  const Long packed = (length - begin) / kWidth * kWidth;
  if (lead_of<kWidth>(row) == lead_of<kWidth>(guide)) {
    sweep_packs<kWidth, true>(team, row, begin, begin + packed, use);
  } else {
    sweep_packs<kWidth, false>(team, row, begin, begin + packed, use);
  }
#pragma unroll 1
  for (Long i = team.member(); i < length - packed; i += team.size) {
    const Long column = i < begin ? i : i + packed;
    use(column, load<T, 1>(row, column));
  }
}

template <class T>
OF_KERNEL copy_rows(OF_PARAMS CopyRowsParams p) {
  if (!p.rows.active()) return;
  const Team& team = p.rows.team;
  const T* source = static_cast<const T*>(p.source) + team.index() * p.source_stride;
  T* target = static_cast<T*>(p.target) + team.index() * p.target_stride;
  sweep<kPackWidth<T>>(team, source, target, p.rows.length,
                       [&](Long column, auto pack) { store(target, column, pack); });
}

#endif

}  // namespace oneflow::cuda
