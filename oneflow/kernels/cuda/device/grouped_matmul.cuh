#pragma once

// Many products in one launch, whose sizes only the device knows. A block finds its tile of a
// result from the groups' ends, and sums it over a pipeline of kGroupedStages slices of both
// factors. Each of its eight warps keeps 64 x 64 sums in registers.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/mma.cuh"
#endif

namespace oneflow::cuda {

inline constexpr int kGroupedRows = 128;
inline constexpr int kGroupedColumns = 256;
inline constexpr int kGroupedDepth = 32;
inline constexpr int kGroupedStages = 3;
// A slice takes the most room with the summed axis along its rows, each of which is padded.
inline constexpr int kGroupedStageBytes =
    (kGroupedRows + kGroupedColumns) * (2 * kGroupedDepth + 16);

struct GroupedMatrix {
  void* data;
  Long group_stride;
  Long leading;  // the stride that is not 1
};

struct GroupedMatmulParams {
  GroupedMatrix output, left, right;
  const Long* ends;
  int groups;
  int rows, columns, depth;
  Divisor column_tiles;
  Divisor row_tiles;
};

#ifdef __CUDACC_RTC__

struct GroupedTile {
  int group;
  int first_row, end_row;
  int first_term, end_term;
};

// The tile at `index`, if the groups share out the rows. Those past the last end are one more
// group, whose sum has no terms. A warp counts the tiles of 32 groups at a time.
OF_DEVICE GroupedTile tile_among_rows(const GroupedMatmulParams& p, int index) {
  for (int base = 0; base <= p.groups; base += kWarpSize) {
    const int group = base + lane_index();
    const int begin = group == 0 ? 0 : group > p.groups ? p.rows : int(p.ends[group - 1]);
    const int end = group < p.groups ? int(p.ends[group]) : p.rows;
    const int tiles = (max(end - begin, 0) + kGroupedRows - 1) / kGroupedRows;
    int through = tiles;
    for (int step = 1; step < kWarpSize; step *= 2) {
      const int before = __shfl_up_sync(0xffffffffU, through, step);
      if (lane_index() >= step) through += before;
    }
    const unsigned beyond = __ballot_sync(0xffffffffU, index < through);
    const int owner = beyond == 0 ? kWarpSize - 1 : __ffs(beyond) - 1;
    const int first_row =
        __shfl_sync(0xffffffffU, begin + (index - (through - tiles)) * kGroupedRows, owner);
    const int end_row = __shfl_sync(0xffffffffU, end, owner);
    if (beyond != 0)
      return {base + owner, first_row, end_row, 0, base + owner < p.groups ? p.depth : 0};
    index -= __shfl_sync(0xffffffffU, through, owner);
  }
  return {};
}

// One factor's part of a tile: kLength of its rows or columns from `first` on.
template <class T, int kLength, bool kSummedAlongRows>
struct GroupedFactor {
  static constexpr int kWidth = kSummedAlongRows ? kGroupedDepth : kLength;
  static constexpr int kPitch = kPitchOf<T, kWidth>;

  const T* data;
  Long leading;
  int first, end;

  OF_DEVICE void fetch(char* slice, int term, int end_term) const {
    unrolled<kLength * kGroupedDepth / 8 / kThreads>([&](int round) {
      const int pack = round * kThreads + threadIdx.x;
      const int row = pack / (kWidth / 8);
      const int column = pack % (kWidth / 8) * 8;
      const int along = first + (kSummedAlongRows ? row : column);
      const int summed = term + (kSummedAlongRows ? column : row);
      const bool valid = along < end && summed < end_term;
      const Long offset = kSummedAlongRows ? along * leading + summed : summed * leading + along;
      start_copy(slice + row * kPitch + column * sizeof(T), valid ? data + offset : data, valid);
    });
  }

  // Where 16 x 16 elements start.
  static OF_DEVICE const char* corner(const char* slice, int along, int term) {
    return slice + (kSummedAlongRows ? along * kPitch + term * 2 : term * kPitch + along * 2);
  }
};

// With kSplitsSum the groups share out the summed axis, which runs down the stored rows of both
// factors. Otherwise they share out the rows of the left factor, and kRightTransposed says that the
// right one is stored with the summed axis along its rows too.
template <class T, bool kSplitsSum, bool kRightTransposed>
OF_KERNEL grouped_matmul(OF_PARAMS GroupedMatmulParams p) {
  Long index = blockIdx.x;
  const int first_column = int(p.column_tiles.split(index)) * kGroupedColumns;
  GroupedTile tile;
  if constexpr (kSplitsSum) {
    const int first_row = int(p.row_tiles.split(index)) * kGroupedRows;
    tile = {int(index), first_row, p.rows, index == 0 ? 0 : int(p.ends[index - 1]),
            int(p.ends[index])};
  } else {
    tile = tile_among_rows(p, int(index));
  }
  if (tile.first_row >= tile.end_row) return;

  const auto start_of = [&](const GroupedMatrix& matrix) {
    return static_cast<T*>(matrix.data) + min(tile.group, p.groups - 1) * matrix.group_stride;
  };
  using Left = GroupedFactor<T, kGroupedRows, !kSplitsSum>;
  using Right = GroupedFactor<T, kGroupedColumns, kRightTransposed>;
  const Left left{start_of(p.left), p.left.leading, tile.first_row, tile.end_row};
  const Right right{start_of(p.right), p.right.leading, first_column, p.columns};
  const auto left_slice = [&](int stage) { return dynamic_shared() + stage * kGroupedStageBytes; };
  const auto right_slice = [&](int stage) {
    return left_slice(stage) + kGroupedRows * kPitchOf<T, kGroupedDepth>;
  };
  const auto fetch = [&](int term, int stage) {
    if (term < tile.end_term) {
      left.fetch(left_slice(stage), term, tile.end_term);
      right.fetch(right_slice(stage), term, tile.end_term);
    }
    end_batch_of_copies();
  };

  const int warp_row = warp_index() % 2 * 64;
  const int warp_column = warp_index() / 2 * 64;
  const bool has_work =
      tile.first_row + warp_row < tile.end_row && first_column + warp_column < p.columns;
  Fragment sums[4][8] = {};
  unrolled<kGroupedStages - 1>([&](int k) { fetch(tile.first_term + k * kGroupedDepth, k); });
  int stage = 0;
#pragma unroll 1
  for (int term = tile.first_term; term < tile.end_term; term += kGroupedDepth) {
    await_copies<kGroupedStages - 2>();
    __syncthreads();
    // All have passed the barrier, so nobody still reads the stage before this one.
    fetch(term + (kGroupedStages - 1) * kGroupedDepth, stage == 0 ? kGroupedStages - 1 : stage - 1);
    if (has_work) {
      unrolled<kGroupedDepth / 16>([&](int step) {
        Words a[4];
        Words b[4];
        unrolled<4>([&](int k) {
          read_left<Left::kPitch, !kSplitsSum>(
              a[k], Left::corner(left_slice(stage), warp_row + k * 16, step * 16));
          read_right<Right::kPitch, kRightTransposed>(
              b[k], Right::corner(right_slice(stage), warp_column + k * 16, step * 16));
        });
        unrolled<32>([&](int k) {
          const Words& columns = b[k % 8 / 2];
          multiply_add<T>(sums[k / 8][k % 8], a[k / 8], columns[k % 2 * 2], columns[k % 2 * 2 + 1]);
        });
      });
    }
    stage = stage == kGroupedStages - 1 ? 0 : stage + 1;
  }

  // The sums pass through shared memory, so that each thread stores 16 bytes at a time.
  constexpr int kPitch = kPitchOf<T, 64>;
  __syncthreads();
  char* const own = dynamic_shared() + warp_index() * 64 * kPitch;
  unrolled<64>([&](int k) {
    const float* pair = sums[k / 16][k % 8] + k / 8 % 2 * 2;
    char* place = own + (k / 8 * 8 + fragment_row()) * kPitch + (k % 8 * 8 + fragment_column()) * 2;
    *reinterpret_cast<unsigned*>(place) = pair_of<T>(pair[0], pair[1]);
  });
  __syncwarp();
  const int column = first_column + warp_column + lane_index() % 8 * 8;
#pragma unroll 4
  for (int k = lane_index() / 8; k < 64; k += 4) {
    const int row = tile.first_row + warp_row + k;
    if (row >= tile.end_row || column >= p.columns) break;
    store(start_of(p.output), row * p.output.leading + column,
          load<T, 8>(own + k * kPitch, lane_index() % 8 * 8));
  }
}

#endif

}  // namespace oneflow::cuda
