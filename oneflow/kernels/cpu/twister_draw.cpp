// Turns a tape's words into the values that PyTorch makes of them: see the note in twister.h.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "oneflow/kernels/cpu/convert.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/simd.h"
#include "oneflow/kernels/cpu/tape_reader.h"
#include "oneflow/kernels/cpu/tile.h"
#include "oneflow/kernels/cpu/vector_math.h"

namespace oneflow::kernels::cpu {
namespace {

using random::Recipe;
using random::TwisterDraw;

constexpr int64_t kGroup = TwisterDraw::kGroup;
constexpr double kTurn = 2 * std::numbers::pi;
// Room for a block that is padded at both ends: see the note "Whole vectors" in vector_math.h.
constexpr int64_t kVector = 16;
constexpr int64_t kPadded = kBlockElements + 4 * kVector;

int64_t whole_vectors(int64_t count) { return ceil_div(count, kVector) * kVector; }

// The type in which values of the stored type S are computed.
template <class S>
using Real = std::conditional_t<std::is_same_v<S, double>, double, float>;

template <class S>
OF_INLINE Real<S> rounded(Real<S> value) {
  return static_cast<Real<S>>(static_cast<S>(value));
}

// The finite S next below `value`, which is an S.
template <class S>
Real<S> below(Real<S> value) {
  if constexpr (std::is_floating_point_v<S>) {
    return std::nextafter(value, std::numeric_limits<S>::lowest());
  } else {
    const uint16_t bits = S(value == 0 ? -0.0F : value).bits;
    return static_cast<float>(std::bit_cast<S>(static_cast<uint16_t>(bits + (value > 0 ? -1 : 1))));
  }
}

template <class T>
OF_VECTORISED void to_units(T* __restrict out, const uint32_t* __restrict words, int64_t count,
                            int precision) {
  if constexpr (std::is_same_v<T, float>) {
    const uint32_t mask = (1U << precision) - 1;
    const float step = 1 / static_cast<float>(mask + 1);
    for (int64_t i = 0; i < count; ++i)
      out[i] = static_cast<float>(static_cast<int32_t>(words[i] & mask)) * step;
  } else {
    // AVX2 converts only signed 32-bit numbers.
    for (int64_t i = 0; i < count; ++i) {
      const double upper = static_cast<int32_t>(words[2 * i] & 0x1FFFFFU);
      const double lower = static_cast<int32_t>(words[2 * i + 1] ^ 0x80000000U) + 0x1p31;
      out[i] = upper * 0x1p-21 + lower * 0x1p-53;
    }
  }
}

// Uniform values in [0, 1), of one word for a float and two for a double.
template <class T>
void read_units(T* out, TapeReader& tape, int64_t first, int64_t count, int precision = 0) {
  constexpr int64_t kEach = sizeof(T) / sizeof(uint32_t);
  alignas(64) uint32_t words[kPadded * kEach];
  tape.read(words, first * kEach, count * kEach);
  to_units(out, words, count, precision);
}

template <class T>
OF_VECTORISED void stretch(T* values, int64_t count, T low, T width, T most) {
  for (int64_t i = 0; i < count; ++i) values[i] = std::min(std::fma(values[i], width, low), most);
}

// Box and Muller's transform. A group's first half gives the radii, and its second the angles. A
// 16-bit S rounds at each step, or the values would not be PyTorch's.
template <class S, class T>
OF_VECTORISED void to_normal_groups(T* values, int64_t groups, T mean, T deviation) {
  constexpr int64_t kHalf = kGroup / 2;
  for (T* group = values; group < values + groups * kGroup; group += kGroup) {
#pragma omp simd simdlen(kHalf)
    for (int64_t i = 0; i < kHalf; ++i) {
      const T radius = rounded<S>(math::sqrt(-2 * rounded<S>(math::log(1 - group[i]))));
      const T angle = rounded<S>(static_cast<T>(kTurn * group[i + kHalf]));
      const auto scaled = [&](T side) OF_INLINE_LAMBDA {
        return rounded<S>(rounded<S>(radius * rounded<S>(side)) * deviation) + mean;
      };
      group[i] = scaled(math::cos(angle));
      group[i + kHalf] = scaled(math::sin(angle));
    }
  }
}

// Of each pair, the first gives the angle.
OF_VECTORISED void to_normal_pairs(double* values, int64_t pairs, double mean, double deviation) {
  for (double* part = values; part < values + 2 * pairs; part += 2 * kVector) {
#pragma omp simd
    for (int64_t i = 0; i < kVector; ++i) {
      const double angle = kTurn * part[2 * i];
      const double radius = math::sqrt(-2 * math::log(1 - part[2 * i + 1]));
      part[2 * i] = radius * math::cos(angle) * deviation + mean;
      part[2 * i + 1] = radius * math::sin(angle) * deviation + mean;
    }
  }
}

OF_VECTORISED void to_exponentials(double* values, int64_t count, double scale, double least,
                                   double most) {
  for (double* part = values; part < values + count; part += kVector) {
#pragma omp simd
    for (int64_t i = 0; i < kVector; ++i) {
      const double wait = -math::log(1 - part[i]) * scale;
      part[i] = wait > most ? most : std::max(wait, least);
    }
  }
}

uint64_t joined(const uint32_t* words) { return uint64_t{words[0]} << 32 | words[1]; }

class Drawer {
 public:
  explicit Drawer(vm::KernelContext& ctx)
      : output_(ctx.operands[0]), tape_(ctx.operands[1]), draw_(ctx.attrs<TwisterDraw>()) {}

  void run() const {
    if (draw_.recipe == Recipe::kBernoulli) return flags();
    if (draw_.recipe == Recipe::kInteger) return integers();
    if (draw_.recipe == Recipe::kPermutation) return permutation();
    if (draw_.recipe == Recipe::kNormalPairs) return normal_pairs();
    if (output_.dtype == DType::kFloat16) return reals<Half>();
    if (output_.dtype == DType::kBFloat16) return reals<BFloat16>();
    visit_float_type(output_.dtype, [&]<class T>(T) { reals<T>(); });
  }

 private:
  // make(values, tape, position, count) has room for kPadded values. It makes those from that
  // logical position on, and returns where they start.
  template <class T, class Make>
  void fill(const Make& make) const {
    const random::Window& window = draw_.window;
    parallel_for(output_.numel(), output_.numel(), [&](int64_t begin, int64_t end) {
      TapeReader tape(tape_, draw_.words());
      alignas(64) T values[kPadded];
      while (begin < end) {
        int64_t count = std::min(kBlockElements, end - begin);
        int64_t position = begin;
        if (window.run != 0) {
          count = std::min<int64_t>(count, window.run - begin % window.run);
          position = random::position_of(window, begin);
        }
        // Blocks end where groups do, so that the tape is never read backwards.
        if (count == kBlockElements) count -= position % kGroup;
        convert(element_at(output_.data, output_.dtype, begin), output_.dtype,
                make(values, tape, position, count),
                std::is_same_v<T, bool> ? DType::kBool : kDTypeOf<T>, count);
        begin += count;
      }
    });
  }

  template <class S>
  void reals() const {
    using T = Real<S>;
    if (draw_.recipe == Recipe::kExponential)
      return exponentials(below<S>(std::numeric_limits<T>::infinity()));
    const T a = rounded<S>(static_cast<T>(draw_.a));
    const T b = rounded<S>(static_cast<T>(draw_.b));
    if (draw_.recipe == Recipe::kNormalGroups) return normal_groups<S>(a, b);
    const T most = std::max(a, below<S>(b));
    fill<T>([&](T* values, TapeReader& tape, int64_t position, int64_t count) {
      read_units(values, tape, position, count, draw_.precision);
      stretch(values, count, a, rounded<S>(b - a), most);
      return values;
    });
  }

  template <class S, class T>
  void normal_groups(T mean, T deviation) const {
    const int64_t total = draw_.total;
    const int64_t redrawn = total % kGroup == 0 ? total : total - kGroup;
    fill<T>([&](T* values, TapeReader& tape, int64_t position, int64_t count) {
      const auto make = [&](T* out, int64_t first, int64_t groups) {
        read_units(out, tape, first, groups * kGroup, draw_.precision);
        to_normal_groups<S>(out, groups, mean, deviation);
      };
      const int64_t skipped = position % kGroup;
      make(values, position - skipped, ceil_div(skipped + count, kGroup));
      if (position + count > redrawn) {
        T last[kGroup];
        make(last, total, 1);
        for (int64_t i = std::max(position, redrawn); i < position + count; ++i)
          values[skipped + i - position] = last[i - redrawn];
      }
      return values + skipped;
    });
  }

  void normal_pairs() const {
    fill<double>([&](double* values, TapeReader& tape, int64_t position, int64_t count) {
      double* pairs = values + 1;
      values[0] = tape.start().spare * draw_.b + draw_.a;
      if (tape.start().has_spare) --position;
      const int64_t first = std::max<int64_t>(position, 0) / 2 * 2;
      const int64_t length = ceil_div(position + count - first, 2) * 2;
      read_units(pairs, tape, first, length);
      std::fill(pairs + length, pairs + 2 * whole_vectors(length / 2), 0);
      to_normal_pairs(pairs, length / 2, draw_.a, draw_.b);
      return pairs + (position - first);
    });
  }

  void exponentials(double most) const {
    fill<double>([&](double* values, TapeReader& tape, int64_t position, int64_t count) {
      read_units(values, tape, position, count);
      std::fill(values + count, values + whole_vectors(count), 0);
      to_exponentials(values, count, 1 / draw_.a, draw_.b, most);
      return values;
    });
  }

  void flags() const {
    fill<bool>([&](bool* values, TapeReader& tape, int64_t position, int64_t count) {
      tape.read_flags(values, position, count, draw_.a);
      return values;
    });
  }

  void integers() const {
    const uint64_t range = draw_.range;
    fill<int64_t>([&](int64_t* values, TapeReader& tape, int64_t position, int64_t count) {
      uint32_t words[2 * kBlockElements];
      tape.read(words, position * draw_.words_each, count * draw_.words_each);
      for (int64_t i = 0; i < count; ++i) {
        const uint64_t bits = draw_.words_each == 1 ? words[i] : joined(words + 2 * i);
        values[i] = static_cast<int64_t>(draw_.low + (range == 0 ? bits : bits % range));
      }
      return values;
    });
  }

  // Fisher and Yates's shuffle. With one word for each place, that place takes one of the values
  // from it on; with two, one of those up to it.
  void permutation() const {
    auto* values = output_.as<int64_t>();
    const int64_t total = draw_.total;
    const int each = draw_.words_each;
    const int64_t swaps = draw_.words() / each;
    std::iota(values, values + total, int64_t{0});
    TapeReader tape(tape_, draw_.words());
    uint32_t words[2 * kBlockElements];
    for (int64_t place = 0; place < swaps; ++place) {
      const int64_t i = place % kBlockElements;
      if (i == 0) tape.read(words, place * each, std::min(kBlockElements, swaps - place) * each);
      const uint64_t other = each == 1 ? place + words[i] % static_cast<uint32_t>(total - place)
                                       : joined(words + 2 * i) % (place + 1);
      std::swap(values[place], values[other]);
    }
  }

  const vm::Operand& output_;
  const vm::Operand& tape_;
  TwisterDraw draw_;
};

const vm::KernelRegistration kRegistration{DeviceType::kCpu, kTwisterDraw,
                                           [](vm::KernelContext& ctx) { Drawer(ctx).run(); }};

}  // namespace
}  // namespace oneflow::kernels::cpu
