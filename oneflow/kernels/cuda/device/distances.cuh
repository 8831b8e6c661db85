#pragma once

// See kernels/distances.h. Neighbouring threads take neighbouring points of the other set, whose
// coordinates they read side by side. All read the same few of the first set, from the cache.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

// For the distances, a thread takes so many rows, and for the sums a team so many coordinates.
inline constexpr int kDistanceGroup = 4;

struct DistanceParams {
  void* result;
  const void* weights;
  const void* points;
  const void* others;
  Long size;
  Divisor rows;
  Divisor columns;
  Divisor groups;  // of rows, or of coordinates
  Runs runs;       // for the distances, of one thread each
  bool condensed;
};

#ifdef __CUDACC_RTC__

OF_DEVICE Long place_of_pair(const DistanceParams& p, Long set, Long row, Long column) {
  if (!p.condensed) return (set * p.rows.value + row) * p.columns.value + column;
  const Long earlier = min(row, column);
  return earlier * (2 * p.columns.value - earlier - 3) / 2 + max(row, column) - 1;
}

template <class T, bool kEuclidean>
OF_KERNEL distances(OF_PARAMS DistanceParams p) {
  // Summing a piece at a time keeps a long sum accurate.
  constexpr Long kPiece = 128;
  if (!p.runs.active()) return;
  Long set = p.runs.team.index();
  const Long column = p.columns.split(set);
  const Long first = p.groups.split(set) * kDistanceGroup;
  if (p.condensed && column <= first) return;
  const T* other = static_cast<const T*>(p.others) + set * p.size * p.columns.value + column;
  const T* points[kDistanceGroup];
  unrolled<kDistanceGroup>([&](int k) {
    const Long row = set * p.rows.value + min(first + k, p.rows.value - 1);
    points[k] = static_cast<const T*>(p.points) + row * p.size;
  });
  T totals[kDistanceGroup] = {};
  for (Long begin = 0; begin < p.size; begin += kPiece) {
    T sums[kDistanceGroup] = {};
    const int count = int(min(kPiece, p.size - begin));
#pragma unroll 4
    for (int i = 0; i < count; ++i, other += p.columns.value) {
      unrolled<kDistanceGroup>([&](int k) {
        const T difference = points[k][begin + i] - *other;
        sums[k] = kEuclidean ? fma(difference, difference, sums[k]) : sums[k] + fabs(difference);
      });
    }
    unrolled<kDistanceGroup>([&](int k) { totals[k] += sums[k]; });
  }
  unrolled<kDistanceGroup>([&](int k) {
    if (first + k >= (p.condensed ? column : p.rows.value)) return;
    write<T>(p.result, place_of_pair(p, set, first + k, column),
             kEuclidean ? sqrt(totals[k]) : totals[k]);
  });
}

template <class T, bool kEuclidean>
OF_KERNEL sum_differences(OF_PARAMS DistanceParams p) {
  using Sums = Pack<T, kDistanceGroup>;
  const Team& team = p.runs.team;
  Long point = p.runs.active() ? team.index() : 0;
  const Long first = p.groups.split(point) * kDistanceGroup;
  Long set = point;
  const Long row = p.rows.split(set);
  T own[kDistanceGroup];
  const T* lines[kDistanceGroup];
  unrolled<kDistanceGroup>([&](int k) {
    const Long i = min(first + k, p.size - 1);
    own[k] = read<T>(p.points, point * p.size + i);
    lines[k] = static_cast<const T*>(p.others) + (set * p.size + i) * p.columns.value;
  });
  Sums sums{};
  const Long end = p.runs.end();
#pragma unroll 2
  for (Long column = team.member(); column < end; column += team.size) {
    if (p.condensed && column == row) continue;
    const T weight = read<T>(p.weights, place_of_pair(p, set, row, column));
    unrolled<kDistanceGroup>([&](int k) {
      const T difference = own[k] - lines[k][column];
      sums[k] =
          fma(weight, kEuclidean ? difference : T((difference > 0) - (difference < 0)), sums[k]);
    });
  }
  sums = team.reduce(sums, [](Sums a, const Sums& b) {
    unrolled<kDistanceGroup>([&](int k) { a[k] += b[k]; });
    return a;
  });
  if (!p.runs.active() || team.member() != 0) return;
  unrolled<kDistanceGroup>([&](int k) {
    if (first + k < p.size) write<T>(p.result, point * p.size + first + k, sums[k]);
  });
}

#endif

}  // namespace oneflow::cuda
