#pragma once

// Note: The CPU's random stream.
//
// A seed gives PyTorch's numbers on the CPU, so the stream is the Mersenne Twister MT19937
// (Matsumoto and Nishimura, 1998), and each distribution takes its words as PyTorch's does. The
// twister is sequential, but how many words an op takes is known when it is called, and skipping a
// word costs a fraction of using it. So the calling thread moves the generator past the op's words,
// and notes the state at even intervals on a *tape*. The kernel reads the tape as any other
// operand, later and on many threads.

#include <algorithm>
#include <array>
#include <cstdint>

#include "oneflow/kernels/philox.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::random {

struct Twister {
  static constexpr int kWords = 624;
  // Normal values that are drawn one by one come in pairs, each from this many words.
  static constexpr int kWordsPerPair = 4;

  static Twister seeded(uint32_t seed);
  void read(uint32_t* out, int64_t count);
  void skip(uint64_t count);
  // Skips the words of so many normal values, of which the first may be the spare.
  void skip_normals(uint64_t count);
  bool operator==(const Twister&) const = default;

  std::array<uint32_t, kWords> block{};
  int32_t used = kWords;  // words of the block
  bool is_fresh = true;   // nothing has been taken since it was seeded
  bool has_spare = false;
  double spare = 0;  // the unused second of a pair of normal values
};

// A tape is an array of Twister, in an operand of bytes. These many words lie between two.
constexpr int64_t tape_interval(int64_t words) {
  constexpr int64_t kShortest = 1 << 16;
  constexpr int64_t kMostStates = 1024;
  return std::max(kShortest, words / kMostStates + 1);
}

enum class Recipe : uint8_t {
  kUniform,       // floats in [a, b)
  kNormalGroups,  // floats of mean a and standard deviation b, made 16 at a time
  kNormalPairs,   // the same in float64, starting with the spare
  kExponential,   // floats of rate a, kept within [b, the dtype's largest]
  kBernoulli,     // 1 with probability a, else 0, in any dtype
  kInteger,       // whole numbers in [low, low + range), in any dtype; a range of 0 means 2^64
  kPermutation,   // the int64 positions, shuffled
};

struct TwisterDraw {
  static constexpr int64_t kGroup = 16;

  // At most: a spare normal value may save a pair.
  int64_t words() const {
    switch (recipe) {
      case Recipe::kNormalGroups:
        // If the last group is short, the last 16 values are drawn again.
        return (total + (total % kGroup == 0 ? 0 : kGroup)) * words_each;
      case Recipe::kNormalPairs:
        return (total + 1) / 2 * Twister::kWordsPerPair;
      case Recipe::kPermutation:
        return words_each == 1 ? std::max<int64_t>(total - 1, 0) : 2 * total;
      default:
        return total * words_each;
    }
  }

  Recipe recipe = Recipe::kUniform;
  int words_each = 1;  // or 2, of which the first is the upper half
  int precision = 0;   // a uniform value is this many of the lowest bits
  double a = 0;
  double b = 0;
  int64_t low = 0;
  uint64_t range = 0;
  int64_t total = 0;  // elements, those outside the window too
  Window window{};
};

}  // namespace oneflow::random

namespace oneflow::kernels {

// Only on the CPU. Operands: a contiguous output, and the tape. Attributes: random::TwisterDraw.
inline constexpr vm::KernelSpec kTwisterDraw{"twister_draw", {.light = true}};

}  // namespace oneflow::kernels
