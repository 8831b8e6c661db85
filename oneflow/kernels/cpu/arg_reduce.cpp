#include <algorithm>

#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/lines.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/tile.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::kernels::cpu {
namespace {

// Whether a later value takes the place of the best so far.
template <ReduceOp kOp, class T>
OF_INLINE bool beats(T value, T best) {
  return !(kOp == ReduceOp::kMax ? value <= best : value >= best) && !is_nan(best);
}

// The leaders of a strip's lines.
template <class T>
struct Leaders {
  T values[Lines::kStripWidth];
  int64_t indices[Lines::kStripWidth];
};

// `values` are packed, with a column per line, and their first row has the index `first`.
template <ReduceOp kOp, class T>
OF_VECTORISED void challenge(Leaders<T>& leaders, const T* values, Extent extent, int64_t first) {
  if (extent.columns == 1) {
    // Finding the extreme vectorises, and its position is seldom needed.
    const T extreme = fold<kOp, T>(extent.rows, [values](int64_t i) { return values[i]; });
    if (!beats<kOp>(extreme, leaders.values[0])) return;
    int64_t row = 0;
    while (values[row] != extreme && !is_nan(values[row])) ++row;
    leaders.values[0] = values[row];
    leaders.indices[0] = first + row;
    return;
  }
  for (int64_t row = 0; row < extent.rows; ++row, values += extent.columns) {
#pragma omp simd
    for (int64_t i = 0; i < extent.columns; ++i) {
      const T value = values[i];
      const T best = leaders.values[i];
      const int64_t index = leaders.indices[i];
      const bool wins = beats<kOp>(value, best);
      leaders.values[i] = wins ? value : best;
      leaders.indices[i] = wins ? first + row : index;
    }
  }
}

template <ReduceOp kOp, class T>
void search(Leaders<T>& leaders, const vm::Operand& input, Lines::Strip strip, int64_t begin,
            int64_t end) {
  std::fill_n(leaders.values, strip.width, identity<kOp, T>());
  std::fill_n(leaders.indices, strip.width, begin);
  const int64_t inner = input.shape[2];
  const int64_t step = kBlockElements / strip.width;
  Block block;
  for (int64_t row = begin; row < end; row += step) {
    const Extent extent{std::min(step, end - row), strip.width};
    const Tile tile{element_at(input.data, input.dtype, strip.offset + row * inner), input.dtype,
                    inner, 1};
    challenge<kOp>(leaders, static_cast<const T*>(read_tile(tile, extent, kDTypeOf<T>, block)),
                   extent, row);
  }
}

template <ReduceOp kOp, class T>
void find_leaders(vm::KernelContext& ctx) {
  const vm::Operand& values = ctx.operands[0];
  const vm::Operand& input = ctx.operands[2];
  const Lines lines(input);
  const auto finish = [&](const Leaders<T>& leaders, Lines::Strip strip) {
    write_tile({element_at(values.data, values.dtype, strip.first_line), values.dtype, 0, 1},
               {1, strip.width}, leaders.values, kDTypeOf<T>);
    std::copy_n(leaders.indices, strip.width, ctx.operands[1].as<int64_t>() + strip.first_line);
  };

  const int64_t strips = lines.strip_count();
  const int64_t parts = reduction_parts(strips, lines.length, lines.numel());
  auto* partials = parts > 1 ? scratch_array<Leaders<T>>(ctx, strips * parts) : nullptr;
  parallel_for(strips * parts, lines.numel(), [&](int64_t begin, int64_t end) {
    Leaders<T> leaders;
    for (int64_t item = begin; item < end; ++item) {
      const Lines::Strip strip = lines.strip(item / parts);
      search<kOp>(parts > 1 ? partials[item] : leaders, input, strip,
                  part_begin(lines.length, parts, item % parts),
                  part_begin(lines.length, parts, item % parts + 1));
      if (parts == 1) finish(leaders, strip);
    }
  });
  if (parts == 1) return;
  for (int64_t number = 0; number < strips; ++number) {
    const Lines::Strip strip = lines.strip(number);
    Leaders<T>& leaders = partials[number * parts];
    for (int64_t part = 1; part < parts; ++part) {
      const Leaders<T>& later = partials[number * parts + part];
      for (int64_t i = 0; i < strip.width; ++i) {
        if (!beats<kOp>(later.values[i], leaders.values[i])) continue;
        leaders.values[i] = later.values[i];
        leaders.indices[i] = later.indices[i];
      }
    }
    finish(leaders, strip);
  }
}

void arg_reduce(vm::KernelContext& ctx) {
  visit_compute_type(ctx.operands[2].dtype, [&]<class T>(T) {
    if (ctx.attrs<ArgReduceAttrs>().largest) {
      find_leaders<ReduceOp::kMax, T>(ctx);
    } else {
      find_leaders<ReduceOp::kMin, T>(ctx);
    }
  });
}

const vm::KernelRegistration kRegistration{DeviceType::kCpu, kArgReduce, arg_reduce};

}  // namespace
}  // namespace oneflow::kernels::cpu
