#pragma once

// Inclusive scans. A team walks its chunk tile by tile, carrying the total so far. A run cut into
// chunks is read twice: once for the chunks' totals, and once more for the result, starting from
// the totals of the chunks before. Totals are 64 bits wide, because one is carried a long way.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/combine.cuh"
#include "oneflow/kernels/cuda/device/prefix.cuh"
#endif

namespace oneflow::cuda {

// Room for the total of one chunk.
inline constexpr int kScanTotalBytes = 16;
inline constexpr int kScanItems = 4;

struct ScanParams {
  void* output;   // null in the launch that writes the totals; it may be the input
  Long* indices;  // for running_extreme
  const void* input;
  void* totals;  // [outer, chunks, inner]; read only if there are several chunks
  Runs runs;
  Divisor inner;
  bool packed;  // a thread's neighbouring items are aligned packs in every operand
};

#ifdef __CUDACC_RTC__

// Writes those of value_at(0), value_at(1), ... that are among the first `count`.
template <class T, class ValueAt>
OF_DEVICE void put_items(const ScanParams& p, void* base, Long offset, Long count,
                         ValueAt value_at) {
  Pack<T, kScanItems> pack;
  unrolled<kScanItems>([&](int k) { pack[k] = cast<T>(value_at(k)); });
  if (p.packed && count >= kScanItems) return store(base, offset, pack);
  unrolled<kScanItems>([&](int k) {
    if (k < count) static_cast<T*>(base)[offset + k * p.inner.value] = pack[k];
  });
}

// term(element, position) makes an A, and put(offset, count, totals) writes some. `op` is
// commutative.
template <class T, class A, class Op, class Term, class Put>
OF_DEVICE void scan_chunk(const ScanParams& p, A identity, Op op, Term term, Put put) {
  static_assert(sizeof(A) <= kScanTotalBytes);
  constexpr int kItems = kScanItems;
  const Team& team = p.runs.team;
  const int member = team.member();
  const Long step = p.inner.value;
  const Long start = run_start(team.index(), p.runs.length, p.inner);
  const Long end = p.runs.end();
  A* const totals = static_cast<A*>(p.totals) + run_start(team.index(), p.runs.chunks, p.inner);
  const T* const input = static_cast<const T*>(p.input) + start;

  A carry = identity;
  if (p.output == nullptr) {
    Long whole = p.runs.begin();
    if (p.packed && end > whole) whole += (end - whole) / kItems * kItems;
#pragma unroll 4
    for (Long i = p.runs.begin() + member * kItems; i < whole; i += team.size * kItems) {
      const auto pack = load<T, kItems>(input, i);
      unrolled<kItems>([&](int k) { carry = op(carry, term(pack[k], i + k)); });
    }
#pragma unroll 8
    for (Long i = whole + member; i < end; i += team.size)
      carry = op(carry, term(input[i * step], i));
    carry = team.reduce(carry, op);
    if (member == 0 && p.runs.active()) totals[blockIdx.y * step] = carry;
    return;
  }
  if (blockIdx.y > 0) {
    for (Long i = member; i < blockIdx.y && p.runs.active(); i += team.size)
      carry = op(carry, totals[i * step]);
    carry = team.reduce(carry, op);
  }

  // The next tile is on its way while one is scanned.
  Pack<T, kItems> elements;
  const auto fetch = [&](Long first) {
    if (p.packed && first + kItems <= end) {
      elements = load<T, kItems>(input, first);
      return;
    }
    unrolled<kItems>([&](int k) {
      if (first + k < end) elements[k] = input[(first + k) * step];
    });
  };
  Long first = p.runs.begin() + member * kItems;
  fetch(first);
  // The bound is the same for the whole block, as its barriers need.
  for (Long done = 0; done < p.runs.chunk; done += team.size * kItems) {
    A items[kItems];
    A running = identity;
    unrolled<kItems>([&](int k) {
      if (first + k < end) running = op(running, term(elements[k], first + k));
      items[k] = running;
    });
    fetch(first + team.size * kItems);
    const Prefix<A> prefix = scan_team(team, running, identity, op);
    const A before = op(carry, prefix.before);
    carry = op(carry, prefix.total);
    unrolled<kItems>([&](int k) { items[k] = op(before, items[k]); });
    put(start + first * step, end - first, items);
    first += team.size * kItems;
  }
}

template <class T, int kOp>
OF_KERNEL scan(OF_PARAMS ScanParams p) {
  using A = Choose<kIsFloating<T>, double, Long>;
  using Op = Combine<kOp, A>;
  scan_chunk<T>(
      p, Op::identity(), Op(), [](T element, Long) { return A(cast<Math<T>>(element)); },
      [&](Long offset, Long count, const A* totals) {
        put_items<T>(p, p.output, offset, count, [&](int k) { return totals[k]; });
      });
}

// A sum of exponentials as exp(peak) * total, so that combining two takes no logarithm.
template <class A>
struct Scaled {
  A peak;
  double total;
};

template <class T>
OF_KERNEL log_scan(OF_PARAMS ScanParams p) {
  using A = Math<T>;
  const auto add = [](const Scaled<A>& a, const Scaled<A>& b) {
    // Equal infinities have no difference.
    const double factor = exp(a.peak == b.peak ? A(0) : -fabs(a.peak - b.peak));
    return Scaled<A>{math::larger(a.peak, b.peak), a.peak > b.peak ? fma(b.total, factor, a.total)
                                                                   : fma(a.total, factor, b.total)};
  };
  scan_chunk<T>(
      p, Scaled<A>{lowest<A>(), 0}, add,
      [](T element, Long) {
        return Scaled<A>{cast<A>(element), 1};
      },
      [&](Long offset, Long count, const Scaled<A>* sums) {
        put_items<T>(p, p.output, offset, count,
                     [&](int k) { return sums[k].peak + log1p(A(sums[k].total - 1)); });
      });
}

template <class A>
struct Leader {
  A value;
  Long index;
};

// A NaN wins, and of equals the later one.
template <class T, bool kLargest>
OF_KERNEL running_extreme(OF_PARAMS ScanParams p) {
  using A = Math<T>;
  const auto better = [](const Leader<A>& a, const Leader<A>& b) {
    const bool a_nan = math::is_nan(a.value);
    const bool b_nan = math::is_nan(b.value);
    const bool by_index = a_nan ? b_nan : a.value == b.value;
    const bool by_value = a_nan || (kLargest ? a.value > b.value : a.value < b.value);
    const bool first = by_index ? a.index > b.index : by_value;
    return Leader<A>{first ? a.value : b.value, first ? a.index : b.index};
  };
  scan_chunk<T>(
      p, Leader<A>{kLargest ? lowest<A>() : highest<A>(), -1}, better,
      [](T element, Long index) {
        return Leader<A>{cast<A>(element), index};
      },
      [&](Long offset, Long count, const Leader<A>* leaders) {
        put_items<T>(p, p.output, offset, count, [&](int k) { return leaders[k].value; });
        put_items<Long>(p, p.indices, offset, count, [&](int k) { return leaders[k].index; });
      });
}

#endif

}  // namespace oneflow::cuda
