#pragma once

// Convolutions in which each channel sees only itself, on channels-last images.
//
// They do a few multiplications for each element, so they are bound by loads. A thread takes a tile
// of positions of a few neighbouring channels, and loads each element that the tile's windows cover
// once. A block takes a slice of the channels, whose weights it keeps in shared memory. Offsets fit
// in 32 bits.

#include "oneflow/kernels/cuda/device/conv_epilogue.cuh"
#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

// Of a tile, for a window of this height.
constexpr int depthwise_tile_rows(int height) { return height == 1 ? 1 : 2; }
constexpr int depthwise_tile_columns(int height) { return height == 1 ? 8 : 4; }
inline constexpr int kDepthwiseSliceChannels = 64;
inline constexpr int kDepthwiseLanes = 4;
// For the weight's gradient a thread holds a sum for every tap of each of its channels.
constexpr int depthwise_grad_lanes(int taps) { return taps > 9 ? 2 : 4; }

struct DepthwiseImage {
  void* data;
  int height;
  int width;
};

struct DepthwiseParams {
  DepthwiseImage tiled;    // the result, or for the weight's gradient the output's
  DepthwiseImage covered;  // what the windows lie on
  void* weight;            // or the float sums of each chunk of tiles: [chunks, channels, taps]
  int channels;
  int padding[2];
  int tiles;
  int chunks;
  Divisor slices;
  Divisor slice_packs;
  Divisor tiles_across;
  Divisor tiles_down;
  EpilogueOperands epilogue;
  bool has_epilogue;
};

#ifdef __CUDACC_RTC__

// Leaves registers for two blocks on a multiprocessor, so that one computes while the other loads.
#define OF_PAIRED_KERNEL __global__ __launch_bounds__(kThreads, 2) void

// What a thread works on. The threads with one `slot` share a tile.
template <int kLanes>
struct DepthwisePlace {
  OF_DEVICE explicit DepthwisePlace(const DepthwiseParams& p) {
    Long block = blockIdx.x;
    Long thread = threadIdx.x;
    slice_channels = int(p.slice_packs.value) * kLanes;
    first_channel = int(p.slices.split(block)) * slice_channels;
    in_slice = int(p.slice_packs.split(thread)) * kLanes;
    chunk = int(block);
    slot = int(thread);
    slots = int(p.slice_packs.divide(kThreads));
    channel = first_channel + in_slice;
    active = slot < slots && channel < p.channels;
    slice_channels = min(slice_channels, p.channels - first_channel);
  }

  int first_channel, slice_channels, in_slice, channel, chunk, slot, slots;
  bool active;
};

template <int kHeight>
struct DepthwiseTile {
  static constexpr int kRows = depthwise_tile_rows(kHeight);
  static constexpr int kColumns = depthwise_tile_columns(kHeight);

  OF_DEVICE DepthwiseTile(const DepthwiseParams& p, Long index) {
    left = int(p.tiles_across.split(index)) * kColumns;
    top = int(p.tiles_down.split(index)) * kRows;
    image = int(index);
  }

  // Calls body(column, offset, inside) for kCount positions of one row.
  template <int kCount, class Body>
  OF_DEVICE void along(const DepthwiseImage& in, int y, int x, int channels, int channel,
                       Body body) const {
    const int first = ((image * in.height + y) * in.width + x) * channels + channel;
    const bool has_row = unsigned(y) < unsigned(in.height);
    unrolled<kCount>([&](int column) {
      body(column, first + column * channels, has_row && unsigned(x + column) < unsigned(in.width));
    });
  }

  int image, top, left;
};

template <class T, int kLanes>
OF_DEVICE Pack<float, kLanes> load_or_zero(const void* base, int offset, bool inside) {
  // As whole words, the zeros and the loaded elements meet without being taken apart.
  Pack<unsigned, kLanes * sizeof(T) / 4> words{};
  if (inside) {
    words =
        load<unsigned, kLanes * sizeof(T) / 4>(static_cast<const T*>(base) + unsigned(offset), 0);
  }
  Pack<float, kLanes> values;
  unrolled<kLanes>([&](int lane) {
    const unsigned word = words[lane * sizeof(T) / 4];
    if constexpr (kSame<T, float>) {
      values[lane] = __uint_as_float(word);
    } else if constexpr (kSame<T, BFloat16>) {
      values[lane] = __uint_as_float(lane % 2 == 0 ? word << 16 : word & 0xffff0000U);
    } else {
      values[lane] = Half{static_cast<unsigned short>(word >> lane % 2 * 16)}.widen();
    }
  });
  return values;
}

// Along one axis, how a tile of kSize positions meets the positions that its windows cover. The
// input's gradient is kTransposed. Its tiles are laid out so that each starts where a window does.
template <int kSize, int kWindow, int kStride, bool kTransposed>
struct DepthwiseAxis {
  static constexpr int kBehind = (kWindow - 1) / kStride;
  static constexpr int kCovered =
      kTransposed ? kBehind + (kSize - 1) / kStride + 1 : (kSize - 1) * kStride + kWindow;

  OF_DEVICE DepthwiseAxis(int start, int padding)
      : first_tiled(kTransposed ? start - padding % kStride : start),
        first_covered(kTransposed ? (first_tiled + padding) / kStride - kBehind
                                  : start * kStride - padding) {}

  // The tap that joins the two positions. It may be outside the window.
  static OF_DEVICE int tap(int tiled, int covered) {
    return kTransposed ? tiled - (covered - kBehind) * kStride : covered - tiled * kStride;
  }

  int first_tiled, first_covered;
};

// Calls body(row, column, tap, values) for each product of the tile. All is unrolled, so the first
// three are constants.
template <class T, int kLanes, int kHeight, int kWindow, class Tile, class Rows, class Columns,
          class Body>
OF_DEVICE void for_each_tap(const DepthwiseParams& p, const Tile& tile, const Rows& rows,
                            const Columns& columns, int channel, Body body) {
#pragma unroll
  for (int y = 0; y < Rows::kCovered; ++y) {
    Pack<float, kLanes> line[Columns::kCovered];
    tile.template along<Columns::kCovered>(
        p.covered, rows.first_covered + y, columns.first_covered, p.channels, channel,
        [&](int x, int offset, bool inside) {
          line[x] = load_or_zero<T, kLanes>(p.covered.data, offset, inside);
        });
#pragma unroll
    for (int row = 0; row < Tile::kRows; ++row) {
      const int down = Rows::tap(row, y);
      if (down < 0 || down >= kHeight) continue;
#pragma unroll
      for (int x = 0; x < Columns::kCovered; ++x) {
#pragma unroll
        for (int column = 0; column < Tile::kColumns; ++column) {
          const int across = Columns::tap(column, x);
          if (across >= 0 && across < kWindow) body(row, column, down * kWindow + across, line[x]);
        }
      }
    }
  }
}

// The output or, if kTransposed, the input's gradient.
template <class T, int kHeight, int kWindow, int kStride, bool kTransposed>
OF_PAIRED_KERNEL depthwise(OF_PARAMS DepthwiseParams p) {
  constexpr int kLanes = kDepthwiseLanes;
  constexpr int kTaps = kHeight * kWindow;
  using Tile = DepthwiseTile<kHeight>;
  // The spare pack spreads the taps of one channel over the banks.
  __shared__ Pack<float, kLanes> weights[kTaps][kDepthwiseSliceChannels / kLanes + 1];
  const DepthwisePlace<kLanes> place(p);
  for (int i = threadIdx.x; i < place.slice_channels * kTaps; i += kThreads) {
    const int channel = i / kTaps;
    weights[i % kTaps][channel / kLanes][channel % kLanes] =
        read<T>(p.weight, place.first_channel * kTaps + i);
  }
  __syncthreads();
  const int index = place.chunk * place.slots + place.slot;
  if (!place.active || index >= p.tiles) return;

  const Tile tile(p, index);
  const DepthwiseAxis<Tile::kRows, kHeight, kStride, kTransposed> rows(tile.top, p.padding[0]);
  const DepthwiseAxis<Tile::kColumns, kWindow, kStride, kTransposed> columns(tile.left,
                                                                             p.padding[1]);
  float sums[Tile::kRows][Tile::kColumns][kLanes] = {};
  for_each_tap<T, kLanes, kHeight, kWindow>(
      p, tile, rows, columns, place.channel,
      [&](int row, int column, int tap, const Pack<float, kLanes>& values) {
        const Pack<float, kLanes> weight = weights[tap][place.in_slice / kLanes];
        unrolled<kLanes>([&](int lane) {
          sums[row][column][lane] = fmaf(values[lane], weight[lane], sums[row][column][lane]);
        });
      });
  const auto store_all = [&](auto finish) {
    unrolled<Tile::kRows>([&](int row) {
      tile.template along<Tile::kColumns>(
          p.tiled, rows.first_tiled + row, columns.first_tiled, p.channels, place.channel,
          [&](int column, int offset, bool inside) {
            if (inside)
              store(p.tiled.data, unsigned(offset), finish(sums[row][column], unsigned(offset)));
          });
    });
  };
  if (!kTransposed && p.has_epilogue)
    return store_all(Epilogue<T, kLanes>(p.epilogue, place.channel, 1));
  store_all([](const float(&values)[kLanes], Long /*offset*/) {
    Pack<T, kLanes> pack;
    unrolled<kLanes>([&](int lane) { pack[lane] = cast<T>(values[lane]); });
    return pack;
  });
}

// A block sums over every `chunks`th group of tiles. Nothing is atomic, so the order is fixed.
template <class T, int kHeight, int kWindow, int kStride>
OF_PAIRED_KERNEL depthwise_weight_grad(OF_PARAMS DepthwiseParams p) {
  constexpr int kLanes = depthwise_grad_lanes(kHeight * kWindow);
  constexpr int kTaps = kHeight * kWindow;
  using Tile = DepthwiseTile<kHeight>;
  const DepthwisePlace<kLanes> place(p);
  float sums[kTaps][kLanes] = {};
#pragma unroll 1
  for (int index = place.chunk * place.slots + place.slot; place.active && index < p.tiles;
       index += p.chunks * place.slots) {
    const Tile tile(p, index);
    const DepthwiseAxis<Tile::kRows, kHeight, kStride, false> rows(tile.top, p.padding[0]);
    const DepthwiseAxis<Tile::kColumns, kWindow, kStride, false> columns(tile.left, p.padding[1]);
    Pack<float, kLanes> grads[Tile::kRows][Tile::kColumns];
    unrolled<Tile::kRows>([&](int row) {
      tile.template along<Tile::kColumns>(p.tiled, tile.top + row, tile.left, p.channels,
                                          place.channel, [&](int column, int offset, bool inside) {
                                            grads[row][column] = load_or_zero<T, kLanes>(
                                                p.tiled.data, offset, inside);
                                          });
    });
    for_each_tap<T, kLanes, kHeight, kWindow>(
        p, tile, rows, columns, place.channel,
        [&](int row, int column, int tap, const Pack<float, kLanes>& values) {
          // Past the output's edge there is no product, not even with an infinite input.
          if (tile.top + row >= p.tiled.height || tile.left + column >= p.tiled.width) return;
          unrolled<kLanes>([&](int lane) {
            sums[tap][lane] = fmaf(values[lane], grads[row][column][lane], sums[tap][lane]);
          });
        });
  }

  // The slots' sums meet in shared memory, one row of the window at a time.
  __shared__ float shared[kWindow][kThreads * kLanes];
  const int slot_step = int(p.slice_packs.value) * kLanes;
  float* totals = static_cast<float*>(p.weight) +
                  (Long(place.chunk) * p.channels + place.first_channel) * kTaps;
#pragma unroll
  for (int down = 0; down < kHeight; ++down) {
    unrolled<kWindow>([&](int across) {
      unrolled<kLanes>([&](int lane) {
        shared[across][threadIdx.x * kLanes + lane] = sums[down * kWindow + across][lane];
      });
    });
    __syncthreads();
    for (int i = threadIdx.x; i < kWindow * kDepthwiseSliceChannels; i += kThreads) {
      const int across = i / kDepthwiseSliceChannels;
      const int channel = i % kDepthwiseSliceChannels;
      if (channel >= place.slice_channels) continue;
      float total = 0;
      for (int slot = 0; slot < place.slots; ++slot)
        total += shared[across][slot * slot_step + channel];
      totals[channel * kTaps + down * kWindow + across] = total;
    }
    __syncthreads();
  }
}

#endif

}  // namespace oneflow::cuda
