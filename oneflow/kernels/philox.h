#pragma once

// Counter-based random numbers: Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as
// 1, 2, 3", 2011). Both g++ and NVRTC compile this file, so a seed draws the same bits on both
// devices. The includer provides what pointwise_math.h asks for before it calls sample().

#ifdef __CUDACC_RTC__
#define OF_RANDOM __device__ __forceinline__
#else
#define OF_RANDOM [[gnu::always_inline]] inline
#endif

namespace oneflow::random {

using Word = unsigned int;
using Wide = unsigned long long;

enum class Distribution : int {
  kUniform,    // floats in [a, b)
  kNormal,     // floats of mean a and standard deviation b
  kBernoulli,  // 1 with probability a, else 0, in any dtype
  kInteger,    // whole numbers in [low, low + range), in any dtype; a range of 0 means 2^64
};

// Which logical positions an output has, if it is a part of a larger tensor: from `first` on, runs
// of `run` positions that start `stride` apart. With a run of 0 it is the whole.
struct Window {
  long long first;
  long long run;
  long long stride;
};

OF_RANDOM long long position_of(const Window& window, long long element) {
  return window.first + element / window.run * window.stride + element % window.run;
}

struct Draw {
  Wide seed;
  Wide offset;  // counts the generator's draws, and is the upper half of the counter
  Distribution distribution;
  // A uniform value has this many random bits: as many as the output's significand.
  int precision;
  double a;
  double b;
  long long low;
  Wide range;
  Window window;
};

struct Block {
  Word words[4];
};

OF_RANDOM Block philox(Wide seed, Wide offset, Wide index) {
  Word c0 = Word(index), c1 = Word(index >> 32), c2 = Word(offset), c3 = Word(offset >> 32);
  Word k0 = Word(seed), k1 = Word(seed >> 32);
#ifndef __CUDACC_RTC__
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round) {
    const Wide first = Wide(0xD2511F53U) * c0;
    const Wide second = Wide(0xCD9E8D57U) * c2;
    c0 = Word(second >> 32) ^ c1 ^ k0;
    c1 = Word(second);
    c2 = Word(first >> 32) ^ c3 ^ k1;
    c3 = Word(first);
    k0 += 0x9E3779B9U;
    k1 += 0xBB67AE85U;
  }
  return {{c0, c1, c2, c3}};
}

// A block gives four floats, or two values of a 64-bit type T. The element at logical position i
// is lane i % kLanes<T> of the block at index i / kLanes<T>.
template <class T>
inline constexpr int kLanes = 16 / sizeof(T);

OF_RANDOM Wide wide_lane(const Block& block, int lane) {
  return Wide(block.words[2 * lane]) << 32 | block.words[2 * lane + 1];
}

// In [0, 1).
template <class T>
OF_RANDOM T unit(const Block& block, int lane, int precision = sizeof(T) == 4 ? 24 : 53) {
  if constexpr (sizeof(T) == 4) {
    return T(int(block.words[lane] >> (32 - precision))) / T(1 << precision);
  } else {
    return T((long long)(wide_lane(block, lane) >> (64 - precision))) / T(1LL << precision);
  }
}

}  // namespace oneflow::random

namespace oneflow::math {

// The values of one block. T is long long for kInteger, double for a float64 output of kUniform or
// kNormal, and otherwise float. The caller casts them to the output's dtype, and replaces a uniform
// value that has been rounded up to b by a.
template <random::Distribution kDistribution, class T>
OF_RANDOM void sample(const random::Draw& draw, random::Wide index, T* values) {
  using random::Distribution, random::kLanes, random::unit;
  const random::Block block = random::philox(draw.seed, draw.offset, index);
  if constexpr (kDistribution == Distribution::kNormal) {
    // Box and Muller's transform turns each pair of lanes into two values.
    for (int lane = 0; lane < kLanes<T>; lane += 2) {
      const T radius = T(draw.b) * sqrt(T(-2) * log(T(1) - unit<T>(block, lane)));
      const T angle = T(6.28318530717958647692) * unit<T>(block, lane + 1);
      values[lane] = T(draw.a) + radius * cos(angle);
      values[lane + 1] = T(draw.a) + radius * sin(angle);
    }
  } else {
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      if constexpr (kDistribution == Distribution::kUniform) {
        values[lane] = T(draw.a) + T(draw.b - draw.a) * unit<T>(block, lane, draw.precision);
      } else if constexpr (kDistribution == Distribution::kBernoulli) {
        values[lane] = T(unit<T>(block, lane) < T(draw.a));
      } else {
        const random::Wide bits = random::wide_lane(block, lane);
        values[lane] = T(random::Wide(draw.low) + (draw.range == 0 ? bits : bits % draw.range));
      }
    }
  }
}

}  // namespace oneflow::math
