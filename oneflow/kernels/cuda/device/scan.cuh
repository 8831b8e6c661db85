#pragma once

// Inclusive scans. A team walks its chunk tile by tile, carrying the total so far. A run cut into
// chunks is read twice: once for the chunks' totals and, when those have been scanned, once more
// for the result. Totals are 64 bits wide, because one is carried through a whole chunk.

#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/combine.cuh"
#endif

namespace oneflow::cuda {

struct ScanParams {
  void* output;  // null in the launch that writes the totals; it may be the input
  const void* input;
  void* totals;  // [outer, chunks, inner]; read only if there are several chunks
  Runs runs;
  Divisor inner;
};

#ifdef __CUDACC_RTC__

template <class T, int kOp>
OF_KERNEL scan(OF_PARAMS ScanParams p) {
  using A = Choose<kIsFloating<T>, double, Long>;
  using Op = Combine<kOp, A>;
  constexpr int kItems = 4;
  __shared__ A slots[kThreads];
  const Team& team = p.runs.team;
  const int member = team.member();
  const int thread = threadIdx.x;
  const Long step = p.inner.value;
  const Long start = run_start(team.index(), p.runs.length, p.inner);
  const Long end = p.runs.end();
  const Long own_total = run_start(team.index(), p.runs.chunks, p.inner) + blockIdx.y * step;

  A carry = Op::identity();
  if (p.output != nullptr && blockIdx.y > 0 && p.runs.active()) {
    carry = read<A>(p.totals, own_total - step);
  }
  // The bound is the same for the whole block, as its barriers need.
  for (Long done = 0; done < p.runs.chunk; done += team.size * kItems) {
    const Long first = p.runs.begin() + done + member * kItems;
    A items[kItems];
    A running = Op::identity();
    unrolled<kItems>([&](int k) {
      if (first + k < end) running = Op()(running, A(read<T>(p.input, start + (first + k) * step)));
      items[k] = running;
    });

    // After the round for `reach`, a slot covers the 2 * reach members up to its own.
    slots[thread] = running;
    __syncthreads();
    for (int reach = 1; reach < team.size; reach *= 2) {
      if (member >= reach) running = Op()(slots[thread - reach * team.stride], running);
      __syncthreads();
      slots[thread] = running;
      __syncthreads();
    }
    const A before = member > 0 ? Op()(carry, slots[thread - team.stride]) : carry;
    carry = Op()(carry, slots[thread + (team.size - 1 - member) * team.stride]);
    __syncthreads();

    unrolled<kItems>([&](int k) {
      if (p.output == nullptr || first + k >= end) return;
      write<T>(p.output, start + (first + k) * step, Op()(before, items[k]));
    });
  }
  if (p.output == nullptr && member == 0 && p.runs.active()) write<A>(p.totals, own_total, carry);
}

#endif

}  // namespace oneflow::cuda
