#pragma once

// Many products in one launch, whose sizes only the device knows. A block finds its tile of a
// result from the groups' ends, and sums it over a pipeline of slices of both factors, two of which
// are always on their way.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/tile.cuh"
#endif

namespace oneflow::cuda {

inline constexpr int kGroupedRows = 128;
inline constexpr int kGroupedColumns = 256;
// A warp group's products are still reading one slice when the next starts, and Hopper has the
// room.
constexpr int grouped_depth(bool warp_groups) { return warp_groups ? 64 : 32; }
constexpr int grouped_stages(bool warp_groups) { return warp_groups ? 4 : 3; }
constexpr int grouped_stage_bytes(bool warp_groups) {
  return (kGroupedRows + kGroupedColumns) *
         (2 * grouped_depth(warp_groups) + (warp_groups ? 0 : 16));
}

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
  static constexpr int kDepth = grouped_depth(kUsesWarpGroups<T>);
  using Slice = Choose<kSummedAlongRows, Tile<T, kLength, kDepth>, Tile<T, kDepth, kLength>>;

  const T* data;
  Long leading;
  int first, end;

  OF_DEVICE void fetch(Slice slice, int term, int end_term) const {
    const int first_row = kSummedAlongRows ? first : term;
    const int first_column = kSummedAlongRows ? term : first;
    slice.template for_each_pack<kThreads>([&](int row) {
      const T* start = data + (first_row + row) * leading + first_column;
      const bool valid = first_row + row < (kSummedAlongRows ? end : end_term);
      const int size = valid ? (kSummedAlongRows ? end_term : end) - first_column : 0;
      return [=](int column, char* pack) { start_copy(pack, start + column, column < size); };
    });
  }

  static OF_DEVICE const char* corner(Slice slice, int along, int term) {
    return kSummedAlongRows ? slice.at(along, term) : slice.at(term, along);
  }
  static OF_DEVICE Descriptor from(Slice slice, int along, int term) {
    return kSummedAlongRows ? slice.from(along, term) : slice.from(term, along);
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
  constexpr bool kWarpGroups = kUsesWarpGroups<T>;
  constexpr int kDepth = grouped_depth(kWarpGroups);
  constexpr int kStages = grouped_stages(kWarpGroups);
  const auto left_slice = [&](int stage) {
    return typename Left::Slice{dynamic_shared() + stage * grouped_stage_bytes(kWarpGroups)};
  };
  const auto right_slice = [&](int stage) {
    return typename Right::Slice{left_slice(stage).end()};
  };
  const auto fetch = [&](int term, int stage) {
    if (term < tile.end_term) {
      left.fetch(left_slice(stage), term, tile.end_term);
      right.fetch(right_slice(stage), term, tile.end_term);
    }
    end_batch_of_copies();
  };

  // Each of the eight warps keeps 32 fragments.
  constexpr int kWarpRows = kWarpGroups ? 16 : 64;
  constexpr int kWarpColumns = 32 * 16 * 8 / kWarpRows;
  const int warp_row = warp_index() * kWarpRows % kGroupedRows;
  const int warp_column = warp_index() * kWarpRows / kGroupedRows * kWarpColumns;
  Fragment sums[32] = {};
  unrolled<2>([&](int k) { fetch(tile.first_term + k * kDepth, k); });
#pragma unroll 1
  for (int term = tile.first_term, stage = 0; term < tile.end_term;
       term += kDepth, stage = (stage + 1) % kStages) {
    await_copies<T, 1>();
    // Once all have passed this, nobody still reads the stage that is filled next.
    __syncthreads();
    if constexpr (kWarpGroups) begin_group_products();
    unrolled<kDepth / 16>([&](int step) {
      if constexpr (kWarpGroups) {
        group_multiply_add<T, kGroupedColumns, kSplitsSum, !kRightTransposed>(
            sums, Left::from(left_slice(stage), warp_row / 64 * 64, step * 16),
            Right::from(right_slice(stage), 0, step * 16));
      } else {
        Words a[4];
        Words b[4];
        unrolled<4>([&](int k) {
          read_left<Left::Slice::kPitch, !kSplitsSum>(
              a[k], Left::corner(left_slice(stage), warp_row + k * 16, step * 16));
          read_right<Right::Slice::kPitch, kRightTransposed>(
              b[k], Right::corner(right_slice(stage), warp_column + k * 16, step * 16));
        });
        unrolled<32>([&](int k) {
          multiply_add<T>(sums[k], a[k / 8], b[k % 8 / 2][k % 2 * 2], b[k % 8 / 2][k % 2 * 2 + 1]);
        });
      }
    });
    if constexpr (kWarpGroups) end_group_products();
    fetch(term + 2 * kDepth, (stage + 2) % kStages);
    if constexpr (kWarpGroups) await_group_products<1>();
  }
  await_products<T>(sums);

  // The sums pass through shared memory, so that each thread stores 16 bytes at a time.
  constexpr int kPitch = kWarpColumns * sizeof(T) + 16;
  constexpr int kPacks = kWarpColumns / 8;
  __syncthreads();
  char* const own = dynamic_shared() + warp_index() * kWarpRows * kPitch;
  unrolled<64>([&](int k) {
    const int row = k / 2 / kPacks * 16 + k % 2 * 8 + fragment_row();
    const int column = k / 2 % kPacks * 8 + fragment_column();
    *reinterpret_cast<unsigned*>(own + row * kPitch + column * sizeof(T)) =
        pair_of<T>(sums[k / 2][k % 2 * 2], sums[k / 2][k % 2 * 2 + 1]);
  });
  __syncwarp();
  const int column = first_column + warp_column + lane_index() % kPacks * 8;
#pragma unroll 4
  for (int k = lane_index() / kPacks; k < kWarpRows; k += kWarpSize / kPacks) {
    const int row = tile.first_row + warp_row + k;
    if (row >= tile.end_row || column >= p.columns) break;
    store(start_of(p.output), row * p.output.leading + column,
          load<T, 8>(own + k * kPitch, lane_index() % kPacks * 8));
  }
}

#endif

}  // namespace oneflow::cuda
