#pragma once

// What the generated loops (kernels/loops/program.h) are given, and the parts that they share.
//
// No load is conditional, so that all of a thread's are under way at once. A thread that has no row
// or column there, or is outside a load's box, reads some other element and does not use it.

#include "oneflow/kernels/cuda/device/formula.cuh"
#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/combine.cuh"
#endif

namespace oneflow::cuda {

// The lists are those of a Loop, and as long as they can be there.
struct LoopParams {
  static constexpr int kAxes = 6;

  Guard guard;
  int team;
  Long packs;  // in a row
  Long tiles;  // in a row
  Long rows;
  Long chunk_rows;
  Divisor chunks;
  Divisor batch;
  Divisor sizes[kAxes];  // that of axis 0 counts packs
  Long tail;             // the elements after the last pack
  unsigned immediates[24];
  Long numbers[8];
  void* addresses[32];  // for a reduction that has partial results, of those
  Long starts[32];      // the offset from there at which the operand starts
  Long strides[10][kAxes];
  Long boxes[6][kAxes][2];
};

// Combines partial results [batch, chunks, columns]. Those of long rows are [rows, tiles, 1].
struct FinishColumnsParams {
  void* output;
  const void* partials;
  Guard guard;
  Runs runs;
  Divisor columns;
  double divisor;
  Layout<1> layout;
};

#ifdef __CUDACC_RTC__

template <class T>
OF_DEVICE T number(const LoopParams& p, int index) {
  double value;
  memcpy(&value, &p.numbers[index], sizeof(value));
  return T(value);
}

template <class T, int kWidth>
OF_DEVICE void add_pack(void* base, Long offset, const Pack<T, kWidth>& pack) {
  T* first = static_cast<T*>(base) + offset;
#if __CUDA_ARCH__ >= 900
  if constexpr (kSame<T, float> && kWidth == 4) {
    asm volatile(
        "red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(first)),
        "f"(pack[0]), "f"(pack[1]), "f"(pack[2]), "f"(pack[3])
        : "memory");
    return;
  }
#endif
  unrolled<kWidth>([&](int lane) { atomicAdd(first + lane, pack[lane]); });
}

// Combines what the block's teams have found for one pack of columns.
template <int kOp, class T, int kWidth>
OF_DEVICE Pack<T, kWidth> across_teams(int team, const Pack<T, kWidth>& own) {
  return Team{kThreads / team, team}.reduce(own, [](Pack<T, kWidth> a, const Pack<T, kWidth>& b) {
    unrolled<kWidth>([&](int lane) { a[lane] = Combine<kOp, T>()(a[lane], b[lane]); });
    return a;
  });
}

template <class Body>
OF_KERNEL loop(OF_PARAMS LoopParams p) {
  if (p.guard.tripped()) return;
  Body::run(p);
}

template <class Out, class T, int kOp>
OF_KERNEL finish_columns(OF_PARAMS FinishColumnsParams p) {
  if (p.guard.tripped()) return;
  const Team& team = p.runs.team;
  const Long end = p.runs.end();
  const Long first = run_start(team.index(), p.runs.length, p.columns);
  T total = Combine<kOp, T>::identity();
#pragma unroll 8
  for (Long chunk = team.member(); chunk < end; chunk += team.size) {
    total = Combine<kOp, T>()(total, read<T>(p.partials, first + chunk * p.columns.value));
  }
  total = team.reduce(total, Combine<kOp, T>());
  if (!p.runs.active() || team.member() != 0) return;
  Long offset[1];
  p.layout.locate(team.index(), offset);
  write<Out>(p.output, offset[0], kOp == kSum ? total / T(p.divisor) : total);
}

#endif

}  // namespace oneflow::cuda
