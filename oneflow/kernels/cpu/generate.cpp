// vector_math.h comes before generate.h, whose sampling calls the functions that it declares.

// clang-format off
#include "oneflow/kernels/cpu/vector_math.h"
#include "oneflow/kernels/generate.h"
// clang-format on

#include <algorithm>

#include "oneflow/kernels/cpu/convert.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/simd.h"
#include "oneflow/kernels/cpu/tile.h"

namespace oneflow::kernels::cpu {
namespace {

using random::Distribution;

// Calls make(values, first position, count) for one block of T after another, and casts each into
// the output.
template <class T, class Make>
void generate(const vm::Operand& output, const Make& make) {
  const int64_t numel = output.numel();
  parallel_for(ceil_div(numel, kBlockElements), numel, [&](int64_t begin, int64_t end) {
    alignas(64) T values[kBlockElements];
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * kBlockElements;
      const int64_t count = std::min(kBlockElements, numel - first);
      make(values, first, count);
      convert(element_at(output.data, output.dtype, first), output.dtype, values, kDTypeOf<T>,
              count);
    }
  });
}

template <class T>
OF_VECTORISED void count_up(T* values, T start, T step, int64_t first, int64_t count) {
  for (int64_t i = 0; i < count; ++i) values[i] = start + static_cast<T>(first + i) * step;
}

template <class T>
void arange_in(const vm::Operand& output, T start, T step) {
  generate<T>(output, [&](T* values, int64_t first, int64_t count) {
    count_up(values, start, step, first, count);
  });
}

void arange(vm::KernelContext& ctx) {
  const auto [start, step] = ctx.attrs<ArangeAttrs>();
  if (start.is_floating() || step.is_floating()) {
    arange_in(ctx.operands[0], start.to_double(), step.to_double());
  } else {
    arange_in(ctx.operands[0], start.to_int(), step.to_int());
  }
}

// Philox blocks are drawn this many at a time: see the note "Whole vectors" in vector_math.h.
constexpr int64_t kBlocksPerGroup = 16;

template <Distribution kDistribution, class T>
OF_VECTORISED void draw_groups(T* values, random::Draw draw, int64_t first_block, int64_t groups) {
  const int64_t blocks = groups * kBlocksPerGroup;
#pragma omp simd
  for (int64_t i = 0; i < blocks; ++i) {
    math::sample<kDistribution>(draw, first_block + i, values + i * random::kLanes<T>);
  }
}

template <class T>
OF_VECTORISED void replace_from(T* values, int64_t count, T bound, T replacement) {
  for (int64_t i = 0; i < count; ++i) values[i] = values[i] >= bound ? replacement : values[i];
}

// Keeps the upper bound out of a uniform sample even once it has been rounded to `dtype`.
template <class T>
void exclude_bound(T* values, int64_t count, const random::Draw& draw, DType dtype) {
  if (dtype != kDTypeOf<T>) {
    Block rounded;
    convert(rounded.bytes, dtype, values, kDTypeOf<T>, count);
    convert(values, kDTypeOf<T>, rounded.bytes, dtype, count);
  }
  replace_from(values, count, static_cast<T>(Scalar(draw.b).rounded_to(dtype).to_double()),
               static_cast<T>(draw.a));
}

// A run need not start where a Philox block does, so it is drawn aside.
template <Distribution kDistribution, class T>
void draw_runs(T* values, const random::Draw& draw, int64_t first, int64_t count) {
  constexpr int64_t kLanes = random::kLanes<T>;
  constexpr int64_t kGroup = kLanes * kBlocksPerGroup;
  alignas(64) T aside[kBlockElements + kGroup];
  for (int64_t done = 0; done < count;) {
    const int64_t position = random::position_of(draw.window, first + done);
    const int64_t length =
        std::min<int64_t>(count - done, draw.window.run - (first + done) % draw.window.run);
    const int64_t skipped = position % kLanes;
    draw_groups<kDistribution>(aside, draw, position / kLanes, ceil_div(skipped + length, kGroup));
    std::copy_n(aside + skipped, length, values + done);
    done += length;
  }
}

template <Distribution kDistribution, class T>
void draw_all(const vm::Operand& output, const random::Draw& draw) {
  generate<T>(output, [&](T* values, int64_t first, int64_t count) {
    constexpr int64_t kLanes = random::kLanes<T>;
    if (draw.window.run != 0) {
      draw_runs<kDistribution>(values, draw, first, count);
    } else {
      draw_groups<kDistribution>(values, draw, first / kLanes,
                                 ceil_div(count, kLanes * kBlocksPerGroup));
    }
    if constexpr (kDistribution == Distribution::kUniform) {
      exclude_bound(values, count, draw, output.dtype);
    }
  });
}

void draw_random(vm::KernelContext& ctx) {
  const vm::Operand& output = ctx.operands[0];
  const auto draw = ctx.attrs<random::Draw>();
  switch (draw.distribution) {
    case Distribution::kUniform:
      return visit_float_type(
          output.dtype, [&]<class T>(T) { draw_all<Distribution::kUniform, T>(output, draw); });
    case Distribution::kNormal:
      return visit_float_type(
          output.dtype, [&]<class T>(T) { draw_all<Distribution::kNormal, T>(output, draw); });
    case Distribution::kBernoulli:
      return draw_all<Distribution::kBernoulli, float>(output, draw);
    case Distribution::kInteger:
      return draw_all<Distribution::kInteger, int64_t>(output, draw);
  }
}

const vm::KernelRegistration kCounting{DeviceType::kCpu, kArange, arange};
const vm::KernelRegistration kDrawing{DeviceType::kCpu, kRandom, draw_random};

}  // namespace
}  // namespace oneflow::kernels::cpu
