#pragma once

// The four ways to run a Formula (see formula.cuh) over tensors. Each reads every input once and
// writes every output once. An input may be the very elements of an output: each element is read
// before it is written, by the same thread.

#include "oneflow/kernels/cuda/device/formula.cuh"

namespace oneflow::cuda {

// The capacities of the kernels' parameters. Strides for the larger one take 2.5 KB.
inline constexpr int kSingleOpOperands = 5;
inline constexpr int kFusedOperands = 24;
// How many elements a thread of the strided kernel takes when it cannot take a pack.
inline constexpr int kStridedElements = 4;
inline constexpr int kTileSize = 32;
inline constexpr int kListOperands = 320;
inline constexpr int kListEntries = 64;

template <int kCapacity>
struct DenseParams {
  FormulaArguments<kCapacity> arguments;
  Long count;
};

template <int kCapacity>
struct StridedParams {
  FormulaArguments<kCapacity> arguments;
  Long count;  // of packs, which are also the steps of the layout's axis 0
  Layout<kCapacity> layout;
};

// A batch of matrices whose columns are adjacent in the output, and whose rows are in the input.
template <int kCapacity>
struct TiledParams {
  FormulaArguments<kCapacity> arguments;
  Long rows;
  Long columns;
  Long output_row_stride;
  Long input_column_stride;
  Divisor row_tiles;
  Divisor column_tiles;
  Layout<kCapacity> batch;
};

// Each entry is what DenseParams describes, and has its operands one after the other.
template <int kCapacity>
struct ListParams {
  FormulaArguments<kCapacity> arguments;
  int entries;
  int first_blocks[kListEntries];
  Long counts[kListEntries];
};

#ifdef __CUDACC_RTC__

template <class Formula, int kWidth, class Arguments, class Offset>
OF_DEVICE auto evaluate(const Arguments& arguments, Offset offset) {
  return Formula::apply(arguments, Formula::template fetch<kWidth>(arguments, offset));
}

// Every operand is a flat, aligned array or a single element. A thread takes one pack, and the last
// thread takes what is left over, one element at a time.
template <class Formula, int kWidth, class Arguments>
OF_DEVICE void run_dense(const Arguments& arguments, Long thread, Long count) {
  FlatOffset<Formula> offset{thread * kWidth};
  if (offset.position + kWidth <= count) {
    Formula::store(arguments, offset, evaluate<Formula, kWidth>(arguments, offset));
    return;
  }
#pragma unroll 1
  for (; offset.position < count; ++offset.position) {
    Formula::store(arguments, offset, evaluate<Formula, 1>(arguments, offset));
  }
}

template <class Formula, int kWidth, int kCapacity>
OF_KERNEL pointwise_dense(OF_PARAMS DenseParams<kCapacity> p) {
  if (!p.arguments.guard.tripped())
    run_dense<Formula, kWidth>(p.arguments, global_thread(), p.count);
}

template <class Formula, int kWidth, int kCapacity>
OF_KERNEL pointwise_lists(OF_PARAMS ListParams<kCapacity> p) {
  if (p.arguments.guard.tripped()) return;
  const int entry = entry_of_block(p.first_blocks, p.entries);
  const struct {
    void* const* operands;
    const unsigned (&immediates)[kImmediateWords];
  } own{p.arguments.operands + entry * Formula::kOperands, p.arguments.immediates};
  run_dense<Formula, kWidth>(own, global_thread() - Long(p.first_blocks[entry]) * kThreads,
                             p.counts[entry]);
}

// Any strides. Threads follow the first output's order in memory. A thread takes one pack, or
// several single elements, whose loads all come before its first store so that they overlap.
template <class Formula, int kWidth, int kCapacity>
OF_KERNEL pointwise_strided(OF_PARAMS StridedParams<kCapacity> p) {
  constexpr int kRounds = kWidth == 1 ? kStridedElements : 1;
  const auto& arguments = p.arguments;
  if (arguments.guard.tripped()) return;
  const Rounds<kRounds> rounds(p.count);
  if (!rounds.has(0)) return;

  Long offsets[kRounds][Formula::kOperands];
  typename Formula::template Outputs<kWidth> results[kRounds];
  p.layout.locate(rounds.positions, offsets);
  unrolled<kRounds>([&](int round) {
    results[round] = evaluate<Formula, kWidth>(arguments, [&](int k) { return offsets[round][k]; });
  });
  unrolled<kRounds>([&](int round) {
    const auto offset = [&](int k) { return offsets[round][k]; };
    if (rounds.has(round)) Formula::store(arguments, offset, results[round]);
  });
}

// One output, and one input that is transposed. A block reads a tile along the input's order and,
// after a barrier, writes it along the output's, so both sides move whole sectors. The tile's extra
// column puts the elements of one column in different banks.
template <class Formula, int kWidth, int kCapacity>
OF_KERNEL pointwise_tiled(OF_PARAMS TiledParams<kCapacity> p) {
  static_assert(kWidth == 1 && Formula::kOperands == 2);
  constexpr int kLinesAtOnce = kThreads / kTileSize;
  __shared__ typename Formula::template Outputs<1> tile[kTileSize][kTileSize + 1];
  const auto& arguments = p.arguments;
  if (arguments.guard.tripped()) return;

  Long position = blockIdx.x;
  const Long left = p.column_tiles.split(position) * kTileSize;
  const Long top = p.row_tiles.split(position) * kTileSize;
  Long base[2];
  p.batch.locate(position, base);
  const int along = threadIdx.x % kTileSize;
  const int first_line = threadIdx.x / kTileSize;

  unrolled<kTileSize / kLinesAtOnce>([&](int round) {
    const int column = first_line + round * kLinesAtOnce;
    if (top + along >= p.rows || left + column >= p.columns) return;
    const Long offset = base[1] + (left + column) * p.input_column_stride + top + along;
    tile[along][column] = evaluate<Formula, 1>(arguments, FlatOffset<Formula>{offset});
  });
  __syncthreads();
  unrolled<kTileSize / kLinesAtOnce>([&](int round) {
    const int row = first_line + round * kLinesAtOnce;
    if (top + row >= p.rows || left + along >= p.columns) return;
    const Long offset = base[0] + (top + row) * p.output_row_stride + left + along;
    Formula::store(arguments, FlatOffset<Formula>{offset}, tile[row][along]);
  });
}

#endif

}  // namespace oneflow::cuda
