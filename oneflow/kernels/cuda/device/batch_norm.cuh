#pragma once

// Batch normalisation and its gradient. Each makes two passes over the images: one that sums per
// channel, and one that maps elements. Forward that is two reads and a write; backward, four reads
// and a write.
//
// A Formula (see formula.cuh) may be fused in: forward, after the map; backward, before the sums,
// where it stores the gradient for the map to read back. It changes neither which thread takes a
// row nor the order of the sums, and so no bits.
//
// If one block takes all the rows of its channels, one launch makes both passes. Otherwise the
// first launch leaves each block's sums in scratch memory, and in the second every block combines
// those of its channels for itself, in the same order. No block waits for another and nothing is
// atomic, so every run gives the same bits.

#include "oneflow/kernels/cuda/device/formula.cuh"
#include "oneflow/kernels/cuda/device/team.cuh"

namespace oneflow::cuda {

enum BatchNormPhase : int {
  kBothPasses,
  kFirstPass,
  kSecondPass,
  kMapOnly,  // no sums are needed: the statistics are the running ones
};

// May be added to the gradient's kFirstPass and kSecondPass, if each element of the Formula's one
// output is that of its input 0 or else +0, as after a ReLU. The first pass then stores only a bit
// for each, and the second reads that input again. That saves most of a write.
inline constexpr int kGated = 4;

// The most values that a block leaves in scratch memory for each of its channels.
inline constexpr int kPartialValues = 3;
inline constexpr int kBatchNormFormulaOperands = 6;
using BatchNormFormulaArguments = FormulaArguments<kBatchNormFormulaOperands>;

// A row is one pack of a team's channels: in a channels-last image the neighbouring channels of one
// pixel, and in a contiguous one neighbouring pixels of one channel.
struct ChannelGrid {
  Long channels;
  Long rows;
  Long samples;   // elements per channel
  double share;   // 1 / samples
  Divisor plane;  // rows per image; only for contiguous images
  Team team;      // spans the block
  int splits;     // how many blocks share a channel's rows in the first pass
  void* partials;
};

struct BatchNormParams {
  ChannelGrid grid;
  void* output;
  void* mean;
  void* inverse_deviation;
  const void* input;
  const void* weight;
  const void* bias;
  void* running_mean;
  void* running_variance;
  double epsilon;
  double momentum;
  Guard guard;
  BatchNormFormulaArguments epilogue;  // its input 0 is `input`, and `output` is not used
};

struct BatchNormGradParams {
  ChannelGrid grid;
  void* input_grad;
  void* weight_grad;
  void* bias_grad;
  const void* output_grad;
  const void* input;
  const void* mean;
  const void* inverse_deviation;
  const void* weight;
  bool training;
  BatchNormFormulaArguments prologue;  // its output 0 is `output_grad`; if gated, its input 0 is
  unsigned char* gates;                // if gated, a byte for each pack and a bit for each lane
};

#ifdef __CUDACC_RTC__

struct NoFormula {};

// One thread's share of the images: kOwned channels, and every so many of their rows.
template <int kWidth, bool kChannelsLast>
struct ChannelWalk {
  static constexpr int kOwned = kChannelsLast ? kWidth : 1;

  const ChannelGrid& grid;
  Long channel;
  Long first_row;
  Long rows;  // 0 past the last channel; such a thread stays for the block's barriers

  OF_DEVICE explicit ChannelWalk(const ChannelGrid& whole)
      : grid(whole),
        channel(whole.team.index() * kOwned),
        first_row(Long(blockIdx.y) * whole.team.size + whole.team.member()),
        rows(channel < whole.channels ? whole.rows : 0) {}

  // True in one thread of the grid for each channel.
  OF_DEVICE bool leads() const { return rows != 0 && first_row == 0; }

  OF_DEVICE Long offset(Long row) const {
    if constexpr (kChannelsLast) {
      return row * grid.channels + channel;
    } else {
      const Long within = grid.plane.split(row);
      return ((row * grid.channels + channel) * grid.plane.value + within) * kWidth;
    }
  }

  // Reads the thread's channels of an optional per-channel array.
  template <class A>
  OF_DEVICE void read_channels(const void* array, A fallback, A (&values)[kOwned]) const {
    unrolled<kOwned>([&](int c) {
      values[c] = array != nullptr && rows != 0 ? read<A>(array, channel + c) : fallback;
    });
  }

  // Calls use(offset, fetch(offset)) for each row, with as many fetches under way at a time as fit
  // in kHeldBytes of registers. Two launches go opposite ways, so that the second starts with what
  // the first has left in the L2 cache.
  template <int kHeldBytes, bool kBackwards, class Fetch, class Use>
  OF_DEVICE void for_rows(Fetch fetch, Use use) const {
    constexpr int kFitting = kHeldBytes / sizeof(fetch(0));
    constexpr int kInFlight = kFitting < 1 ? 1 : (kFitting > 8 ? 8 : kFitting);
    const Long step = Long(gridDim.y) * grid.team.size;
    const auto at = [&](Long row) { return offset(kBackwards ? rows - 1 - row : row); };
#pragma unroll 1
    for (Long row = first_row; row < rows; row += step * kInFlight) {
      decltype(fetch(row)) held[kInFlight];
      unrolled<kInFlight>([&](int k) {
        if (row + k * step < rows) held[k] = fetch(at(row + k * step));
      });
      unrolled<kInFlight>([&](int k) {
        if (row + k * step < rows) use(at(row + k * step), held[k]);
      });
    }
  }

  // The channels' sums over all rows, given a function that sums the thread's own. In the first
  // pass it gives only the block's, and leaves them for the second.
  template <int kPhase, class Sums, class SumOwnRows>
  OF_DEVICE Sums total(SumOwnRows sum_own_rows) const {
    static_assert(sizeof(Sums) <= kPartialValues * kOwned * sizeof(typename Sums::Value));
    Sums* partials = static_cast<Sums*>(grid.partials) + channel / kOwned;
    const Long split_stride = grid.channels / kOwned;
    Sums sums{};
    if constexpr (kPhase == kSecondPass) {
      const int splits = rows != 0 ? grid.splits : 0;
#pragma unroll 2
      for (int split = grid.team.member(); split < splits; split += grid.team.size) {
        sums = sums + partials[split * split_stride];
      }
    } else {
      sums = sum_own_rows();
    }
    sums = grid.team.reduce(sums, [](const Sums& a, const Sums& b) { return a + b; });
    if (kPhase == kFirstPass && rows != 0 && grid.team.member() == 0) {
      partials[blockIdx.y * split_stride] = sums;
    }
    return sums;
  }
};

// Within an ulp or two, which is all that a weight needs. A division would be ten times as slow,
// and small images spend most of their time in the merges.
OF_DEVICE float quick_reciprocal(float x) { return __fdividef(1.0F, x); }
OF_DEVICE double quick_reciprocal(double x) { return 1.0 / x; }

// The mean of some samples and the sum of their squared distances from it. Two such sets merge
// without cancellation (Chan, Golub and LeVeque, 1979).
template <class A, int kOwned>
struct Moments {
  using Value = A;
  A count;
  A mean[kOwned];
  A spread[kOwned];

  OF_DEVICE Moments operator+(const Moments& other) const {
    Moments merged;
    merged.count = count + other.count;
    const A share = other.count * quick_reciprocal(max(merged.count, A(1)));
    unrolled<kOwned>([&](int c) {
      const A gap = other.mean[c] - mean[c];
      merged.mean[c] = fma(gap, share, mean[c]);
      merged.spread[c] = fma(gap * (count * share), gap, spread[c] + other.spread[c]);
    });
    return merged;
  }
};

// Sums are taken around the thread's first sample, and the mean is measured from the channel's,
// which is `anchor`. So a mean far from 0 costs no precision, here or when the moments are merged.
template <class T, bool kBackwards, int kWidth, bool kChannelsLast>
OF_DEVICE auto own_moments(const ChannelWalk<kWidth, kChannelsLast>& walk, const void* input,
                           const Pack<T, kWidth>& anchor) {
  using A = Math<T>;
  constexpr int kOwned = ChannelWalk<kWidth, kChannelsLast>::kOwned;
  Moments<A, kOwned> moments{};
  if (walk.first_row >= walk.rows) return moments;

  const auto fetch = [&](Long offset) { return load<T, kWidth>(input, offset); };
  const Pack<T, kWidth> origin =
      fetch(walk.offset(kBackwards ? walk.rows - 1 - walk.first_row : walk.first_row));
  A sum[kOwned] = {};
  A squares[kOwned] = {};
  walk.template for_rows<128, kBackwards>(fetch, [&](Long, const Pack<T, kWidth>& x) {
    moments.count += A(kWidth / kOwned);
    unrolled<kWidth>([&](int lane) {
      const int c = lane % kOwned;
      const A distance = cast<A>(x[lane]) - cast<A>(origin[c]);
      sum[c] += distance;
      squares[c] = fma(distance, distance, squares[c]);
    });
  });
  const A share = A(1) / moments.count;
  unrolled<kOwned>([&](int c) {
    const A drift = sum[c] * share;
    moments.mean[c] = (cast<A>(origin[c]) - cast<A>(anchor[c])) + drift;
    moments.spread[c] = math::larger(fma(-drift, sum[c], squares[c]), A(0));
  });
  return moments;
}

// Brings it from device memory now, so that a later read does not hold up the kernel's end.
template <class A>
OF_DEVICE void prefetch(const void* array, Long index) {
  if (array != nullptr)
    asm volatile("prefetch.L2 [%0];" ::"l"(static_cast<const A*>(array) + index));
}

template <class A, int kOwned>
OF_DEVICE void blend_into(void* running, Long channel, A momentum, const A (&old)[kOwned],
                          const A (&fresh)[kOwned]) {
  if (running == nullptr) return;
  unrolled<kOwned>([&](int c) {
    write<A>(running, channel + c, (A(1) - momentum) * old[c] + momentum * fresh[c]);
  });
}

template <class T, int kWidth, bool kChannelsLast, int kPhase, class Formula = NoFormula>
__global__ __launch_bounds__(kThreads, 2) void batch_norm(OF_PARAMS BatchNormParams p) {
  using A = Math<T>;
  using Walk = ChannelWalk<kWidth, kChannelsLast>;
  constexpr int kOwned = Walk::kOwned;
  const Walk walk(p.grid);
  // Read before the sums, which then hide the latency.
  A scale[kOwned], bias[kOwned];
  walk.read_channels(p.weight, A(1), scale);
  walk.read_channels(p.bias, A(0), bias);
  const bool stores = kPhase == kFirstPass || !p.guard.tripped();
  if (walk.leads()) {
    prefetch<A>(p.running_mean, walk.channel);
    prefetch<A>(p.running_variance, walk.channel);
  }

  A mean[kOwned], variance[kOwned];
  if constexpr (kPhase == kMapOnly) {
    walk.read_channels(p.running_mean, A(0), mean);
    walk.read_channels(p.running_variance, A(1), variance);
  } else {
    Pack<T, kWidth> anchor{};
    if (walk.rows != 0) anchor = load<T, kWidth>(p.input, walk.offset(0));
    // The end of the input was written last, and is the most likely to be in the cache.
    const auto moments = walk.template total<kPhase, Moments<A, kOwned>>(
        [&] { return own_moments<T, kPhase == kFirstPass>(walk, p.input, anchor); });
    unrolled<kOwned>([&](int c) {
      mean[c] = cast<A>(anchor[c]) + moments.mean[c];
      variance[c] = moments.spread[c] * A(p.grid.share);
    });
  }
  if (kPhase == kFirstPass) return;

  unrolled<kOwned>([&](int c) {
    const A inverse_deviation = rsqrt(variance[c] + A(p.epsilon));
    scale[c] *= inverse_deviation;
    if (!walk.leads()) return;
    write<A>(p.mean, walk.channel + c, mean[c]);
    write<A>(p.inverse_deviation, walk.channel + c, inverse_deviation);
  });
  if (!stores) return;

  const auto normalise = [&](Pack<T, kWidth> x) {
    unrolled<kWidth>([&](int lane) {
      const int c = lane % kOwned;
      x[lane] = cast<T>(fma(cast<A>(x[lane]) - mean[c], scale[c], bias[c]));
    });
    return x;
  };
  if constexpr (kSame<Formula, NoFormula>) {
    walk.template for_rows<128, false>(
        [&](Long offset) { return load<T, kWidth>(p.input, offset); },
        [&](Long offset, const Pack<T, kWidth>& x) { store(p.output, offset, normalise(x)); });
  } else {
    using Offset = FlatOffset<Formula>;
    walk.template for_rows<192, false>(
        [&](Long offset) { return Formula::template fetch<kWidth>(p.epilogue, Offset{offset}); },
        [&](Long offset, typename Formula::template Inputs<kWidth> inputs) {
          inputs.input0 = normalise(inputs.input0);
          Formula::store(p.epilogue, Offset{offset}, Formula::apply(p.epilogue, inputs));
        });
  }

  if (kPhase == kMapOnly || !walk.leads()) return;
  A old_mean[kOwned], old_variance[kOwned];
  walk.read_channels(p.running_mean, A(0), old_mean);
  walk.read_channels(p.running_variance, A(1), old_variance);
  unrolled<kOwned>([&](int c) { variance[c] *= A(p.grid.samples) / A(p.grid.samples - 1); });
  blend_into(p.running_mean, walk.channel, A(p.momentum), old_mean, mean);
  blend_into(p.running_variance, walk.channel, A(p.momentum), old_variance, variance);
}

// The sums of the output's gradient, and of its product with the centred input.
template <class A, int kOwned>
struct GradSums {
  using Value = A;
  A plain[kOwned];
  A weighted[kOwned];

  OF_DEVICE GradSums operator+(GradSums other) const {
    unrolled<kOwned>([&](int c) {
      other.plain[c] += plain[c];
      other.weighted[c] += weighted[c];
    });
    return other;
  }
};

// `Grad` is the gradient's pack, or what a Formula computes that from.
template <class Grad, class T, int kWidth>
struct GradRow {
  Grad grad;
  Pack<T, kWidth> input;
};

template <class T, int kWidth>
struct GatedPack {
  Pack<T, kWidth> values;
  unsigned gates;

  // A bit for each lane that is not +0.
  static OF_DEVICE unsigned gates_of(const Pack<T, kWidth>& pack) {
    static_assert(kWidth <= 8);
    Pack<Choose<sizeof(T) == 2, unsigned short, Choose<sizeof(T) == 4, unsigned, Long>>, kWidth>
        bits;
    memcpy(&bits, &pack, sizeof(pack));
    unsigned gates = 0;
    unrolled<kWidth>([&](int lane) { gates |= unsigned(bits[lane] != 0) << lane; });
    return gates;
  }
  OF_DEVICE T operator[](int lane) const { return (gates >> lane & 1U) != 0 ? values[lane] : T{}; }
};

template <class T, int kWidth, bool kChannelsLast, int kLaunch, class Formula = NoFormula>
__global__ __launch_bounds__(kThreads, 2) void batch_norm_grad(OF_PARAMS BatchNormGradParams p) {
  constexpr int kPhase = kLaunch % kGated;
  constexpr bool kIsGated = kLaunch >= kGated;
  using A = Math<T>;
  using Walk = ChannelWalk<kWidth, kChannelsLast>;
  using Row = GradRow<Pack<T, kWidth>, T, kWidth>;
  constexpr int kOwned = Walk::kOwned;
  using Sums = GradSums<A, kOwned>;
  const Walk walk(p.grid);
  A mean[kOwned], inverse_deviation[kOwned], scale[kOwned];
  walk.read_channels(p.mean, A(0), mean);
  walk.read_channels(p.inverse_deviation, A(1), inverse_deviation);
  walk.read_channels(p.weight, A(1), scale);
  const auto fetch = [&](Long offset) {
    return Row{load<T, kWidth>(p.output_grad, offset), load<T, kWidth>(p.input, offset)};
  };
  const auto pack_at = [](Long offset) { return static_cast<unsigned long long>(offset) / kWidth; };

  Sums sums{};
  if constexpr (kPhase != kMapOnly) {
    sums = walk.template total<kPhase, Sums>([&] {
      Sums own{};
      const auto add = [&](Long, const Row& row) {
        unrolled<kWidth>([&](int lane) {
          const int c = lane % kOwned;
          const A grad = cast<A>(row.grad[lane]);
          own.plain[c] += grad;
          own.weighted[c] = fma(grad, cast<A>(row.input[lane]) - mean[c], own.weighted[c]);
        });
      };
      if constexpr (kSame<Formula, NoFormula>) {
        walk.template for_rows<192, false>(fetch, add);
      } else {
        using Offset = FlatOffset<Formula>;
        using Sources = GradRow<typename Formula::template Inputs<kWidth>, T, kWidth>;
        const bool stores = !p.prologue.guard.tripped();
        walk.template for_rows<192, false>(
            [&](Long offset) {
              return Sources{Formula::template fetch<kWidth>(p.prologue, Offset{offset}),
                             load<T, kWidth>(p.input, offset)};
            },
            [&](Long offset, const Sources& row) {
              const auto outputs = Formula::apply(p.prologue, row.grad);
              if constexpr (kIsGated) {
                p.gates[pack_at(offset)] = GatedPack<T, kWidth>::gates_of(outputs.output0);
              } else if (stores) {
                Formula::store(p.prologue, Offset{offset}, outputs);
              }
              add(offset, Row{outputs.output0, row.input});
            });
      }
      return own;
    });
  }
  if (kPhase == kFirstPass) return;

  // In training the statistics depend on the input too, which takes from the gradient its mean and
  // its component along the centred input.
  A grad_mean[kOwned], slope[kOwned];
  const A share = A(p.grid.share);
  unrolled<kOwned>([&](int c) {
    const A weight_grad = sums.weighted[c] * inverse_deviation[c];
    grad_mean[c] = sums.plain[c] * share;
    slope[c] = weight_grad * share * inverse_deviation[c];
    scale[c] *= inverse_deviation[c];
    if (!walk.leads()) return;
    if (p.weight_grad != nullptr) write<A>(p.weight_grad, walk.channel + c, weight_grad);
    if (p.bias_grad != nullptr) write<A>(p.bias_grad, walk.channel + c, sums.plain[c]);
  });
  if (p.input_grad == nullptr) return;
  const bool training = kPhase != kMapOnly && p.training;
  const auto map = [&](Long offset, const auto& row) {
    Pack<T, kWidth> result;
    unrolled<kWidth>([&](int lane) {
      const int c = lane % kOwned;
      A grad = cast<A>(row.grad[lane]);
      if (training) grad = fma(mean[c] - cast<A>(row.input[lane]), slope[c], grad - grad_mean[c]);
      result[lane] = cast<T>(grad * scale[c]);
    });
    store(p.input_grad, offset, result);
  };
  if constexpr (kIsGated) {
    const auto fetch_gated = [&](Long offset) {
      const Row row = fetch(offset);
      return GradRow<GatedPack<T, kWidth>, T, kWidth>{{row.grad, p.gates[pack_at(offset)]},
                                                      row.input};
    };
    walk.template for_rows<192, true>(fetch_gated, map);
  } else {
    // In one launch, a thread reads back only what it has stored itself.
    walk.template for_rows<128, kPhase == kSecondPass>(fetch, map);
  }
}

#endif

}  // namespace oneflow::cuda
