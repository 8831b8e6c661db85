#pragma once

// Reductions over any axes, and the position of the extreme along one axis. Both read the input
// once. A long run is cut into chunks, whose results a second launch of the same kernel reduces;
// nothing is atomic, so the order of operations depends on the shape alone.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/combine.cuh"
#endif

namespace oneflow::cuda {

struct ReduceParams {
  void* output;
  const void* input;
  const void* centers;  // for kSumSquares: null, or laid out as one chunk's results are
  Runs runs;            // counted in packs, along whichever axis is packed
  Long lane_stride;     // in the output, between the results of one pack
  Long chunk_stride;    // in the output, between the results of one run's chunks
  double divisor;
  Layout<2> kept;  // the input's strides, then the output's
  Layout<1> reduced;
};

struct ArgReduceParams {
  void* values;  // [outer, chunks, inner]
  Long* indices;
  const void* input;
  const Long* input_indices;  // if not null, what each input element's index is reported as
  Runs runs;
  Divisor inner;
  bool largest;
};

#ifdef __CUDACC_RTC__

// With kAcrossRuns the lanes of a pack belong to kWidth neighbouring outputs, and otherwise to one.
template <class Out, class In, int kOp, int kWidth, bool kAcrossRuns>
OF_KERNEL reduce(OF_PARAMS ReduceParams p) {
  using A = Math<In>;
  using Op = Combine<kOp == kSumSquares ? kSum : kOp, A>;
  using Totals = Pack<A, kAcrossRuns ? kWidth : 1>;
  constexpr int kInFlight = 4;
  const Team& team = p.runs.team;
  const Long end = p.runs.end();
  Long base[2];
  p.kept.locate(team.index(), base);

  A centers[kWidth] = {};
  if (kOp == kSumSquares && p.centers != nullptr && p.runs.active()) {
    unrolled<kWidth>([&](int lane) {
      centers[lane] = read<A>(p.centers, base[1] + (kAcrossRuns ? lane * p.lane_stride : 0));
    });
  }
  const auto term = [&](In element, int lane) {
    const A value = cast<A>(element);
    return kOp == kSumSquares ? (value - centers[lane]) * (value - centers[lane]) : value;
  };

  A lanes[kWidth];
  unrolled<kWidth>([&](int lane) { lanes[lane] = Op::identity(); });
  for (Long first = p.runs.begin() + team.member(); first < end; first += kInFlight * team.size) {
    Pack<In, kWidth> packs[kInFlight];
    unrolled<kInFlight>([&](int k) {
      if (first + k * team.size >= end) return;
      Long offset[1];
      p.reduced.locate(first + k * team.size, offset);
      packs[k] = load<In, kWidth>(p.input, base[0] + offset[0]);
    });
    unrolled<kWidth>([&](int lane) {
      A batch = term(packs[0][lane], lane);
      unrolled<kInFlight - 1>([&](int k) {
        if (first + (k + 1) * team.size < end) batch = Op()(batch, term(packs[k + 1][lane], lane));
      });
      lanes[lane] = Op()(lanes[lane], batch);
    });
  }

  constexpr int kResults = sizeof(Totals) / sizeof(A);
  Totals totals;
  unrolled<kWidth>([&](int lane) {
    totals[lane % kResults] = lane < kResults ? lanes[lane] : Op()(totals[0], lanes[lane]);
  });
  totals = team.reduce(totals, [](Totals a, const Totals& b) {
    unrolled<kResults>([&](int lane) { a[lane] = Op()(a[lane], b[lane]); });
    return a;
  });
  if (!p.runs.active() || team.member() != 0) return;
  unrolled<kResults>([&](int lane) {
    if constexpr ((kOp == kSum || kOp == kSumSquares) && kIsFloating<A>)
      totals[lane] /= A(p.divisor);
    write<Out>(p.output, base[1] + lane * p.lane_stride + blockIdx.y * p.chunk_stride,
               totals[lane]);
  });
}

template <class A>
struct Candidate {
  A value;
  Long index;
};

template <class T>
OF_KERNEL arg_reduce(OF_PARAMS ArgReduceParams p) {
  using A = Math<T>;
  constexpr int kInFlight = 8;
  // A total order, so the winner does not depend on how the comparisons are grouped.
  const auto better = [&](const Candidate<A>& a, const Candidate<A>& b) {
    const bool a_nan = math::is_nan(a.value);
    const bool b_nan = math::is_nan(b.value);
    if (a_nan != b_nan) return a_nan ? a : b;
    if (a_nan || a.value == b.value) return a.index < b.index ? a : b;
    return a.value > b.value ? a : b;
  };
  // The least is the greatest of these.
  const auto mirrored = [](A value) { return kIsFloating<A> ? -value : A(-1) - value; };
  const Team& team = p.runs.team;
  const Long start = run_start(team.index(), p.runs.length, p.inner);
  const Long first = p.runs.begin() + team.member();
  const int count = int(max(p.runs.end() - first + team.size - 1, Long(0)) / team.size);
  const Long step = team.size * p.inner.value;
  const T* own = static_cast<const T*>(p.input) + start + first * p.inner.value;

  A peak = lowest<A>();
  int place = 0;
  for (int done = 0; done < count; done += kInFlight) {
    // Past the end they repeat the last, which cannot beat itself.
    T elements[kInFlight];
    unrolled<kInFlight>([&](int k) { elements[k] = own[min(done + k, count - 1) * step]; });
    unrolled<kInFlight>([&](int k) {
      const A value = p.largest ? cast<A>(elements[k]) : mirrored(cast<A>(elements[k]));
      const bool wins = !(value <= peak) && !math::is_nan(peak);
      peak = wins ? value : peak;
      place = wins ? done + k : place;
    });
  }
  Candidate<A> best{peak, count > 0 ? first + Long(place) * team.size : highest<Long>()};
  best = team.reduce(best, better);
  if (!p.runs.active() || team.member() != 0) return;

  const Long from = start + best.index * p.inner.value;
  const Long to = run_start(team.index(), p.runs.chunks, p.inner) + blockIdx.y * p.inner.value;
  static_cast<T*>(p.values)[to] = static_cast<const T*>(p.input)[from];
  p.indices[to] = p.input_indices != nullptr ? p.input_indices[from] : best.index;
}

#endif

}  // namespace oneflow::cuda
