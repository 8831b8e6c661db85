// Feeds the operands of a pointwise op to its loop, tile by tile.

#include "oneflow/kernels/pointwise.h"

#include <algorithm>

#include "oneflow/kernels/cpu/convert.h"
#include "oneflow/kernels/cpu/copy.h"
#include "oneflow/kernels/cpu/padded_loop.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/tiling.h"

namespace oneflow::kernels::cpu {
namespace {

// One thread's share of a launch whose formula runs in T.
template <class T>
class TileEvaluator {
 public:
  TileEvaluator(const PointwiseAttrs& attrs, int64_t numel)
      : attrs_(attrs),
        arity_(info_of(attrs.op).arity),
        loop_(find_pointwise_loop(attrs.op, kCompute)),
        predicate_(info_of(attrs.op).rule == TypeRule::kPredicate) {
    OF_ASSERT(loop_ != nullptr);
    for (int i = 0; i < arity_; ++i) {
      if (!is_immediate(i)) continue;
      T value;
      attrs.immediates[i].store(&value, kCompute);
      const Extent extent{1, std::min(numel, kBlockElements)};
      copy_tile({blocks_[i].bytes, kCompute, 0, 1}, {&value, kCompute, 0, 0}, extent);
      arguments_[i] = blocks_[i].bytes;
    }
  }

  void evaluate(const Tiling::Tiles& tiles, Extent extent) {
    for (int i = 0, operand = 1; i < arity_; ++i) {
      if (!is_immediate(i)) load(i, tiles[operand++], extent);
    }
    const int64_t count = extent.count();
    if (std::is_integral_v<T> && divides(attrs_.op)) {
      const auto* divisors = static_cast<const T*>(arguments_[1]);
      OF_CHECK(std::count(divisors, divisors + count, T{0}) == 0,
               "ZeroDivisionError: an integer was divided by zero");
    }

    const Tile& output = tiles[0];
    const DType produced = predicate_ ? DType::kBool : kCompute;
    const DType rounded = predicate_ ? DType::kBool : attrs_.dtype;
    if (output.dtype == produced && rounded == produced && output.is_packed(extent)) {
      run_loop(output.data, produced, count);
      return;
    }
    run_loop(result_.bytes, produced, count);
    if (rounded == produced || rounded == output.dtype) {
      write_tile(output, extent, result_.bytes, produced);
    } else {
      convert(spare_.bytes, rounded, result_.bytes, produced, count);
      write_tile(output, extent, spare_.bytes, rounded);
    }
  }

 private:
  static constexpr DType kCompute = kDTypeOf<T>;

  bool is_immediate(int i) const { return (attrs_.immediate_mask >> i & 1) != 0; }

  void load(int i, const Tile& tile, Extent extent) {
    if (tile.dtype == kCompute && attrs_.dtype == kCompute && tile.is_packed(extent)) {
      arguments_[i] = tile.data;
      loaded_from_[i] = nullptr;
      return;
    }
    // A broadcast argument shows the same tile again and again.
    if (tile.data == loaded_from_[i] && extent == loaded_extent_[i]) return;
    loaded_from_[i] = tile.data;
    loaded_extent_[i] = extent;
    if (attrs_.dtype == kCompute) {
      arguments_[i] = read_tile(tile, extent, kCompute, blocks_[i]);
    } else {
      convert(blocks_[i].bytes, kCompute, read_tile(tile, extent, attrs_.dtype, spare_),
              attrs_.dtype, extent.count());
      arguments_[i] = blocks_[i].bytes;
    }
  }

  void run_loop(void* result, DType dtype, int64_t count) {
    run_padded<T>(loop_, result, dtype, {arguments_, static_cast<size_t>(arity_)}, count);
  }

  Block blocks_[kMaxPointwiseArgs];
  Block result_;
  Block spare_;
  const PointwiseAttrs& attrs_;
  int arity_;
  PointwiseLoop loop_;
  bool predicate_;
  const void* arguments_[kMaxPointwiseArgs]{};
  const void* loaded_from_[kMaxPointwiseArgs]{};
  Extent loaded_extent_[kMaxPointwiseArgs];
};

void fill(const vm::Operand& output, const PointwiseAttrs& attrs) {
  int64_t element = 0;
  attrs.immediates[0].rounded_to(attrs.dtype).store(&element, output.dtype);
  vm::Operand source = output;
  source.data = &element;
  source.strides = Dims::filled(output.rank(), 0);
  copy(output, source);
}

void pointwise(vm::KernelContext& ctx) {
  const auto attrs = ctx.attrs<PointwiseAttrs>();
  const vm::Operand& output = ctx.operands[0];
  if (attrs.op == PointwiseOp::copy) {
    if (attrs.immediate_mask != 0) return fill(output, attrs);
    const vm::Operand& input = ctx.operands[1];
    if (attrs.dtype == output.dtype || attrs.dtype == input.dtype) return copy(output, input);
  }
  const int64_t numel = output.numel();
  const Tiling tiling(ctx.operands, kBlockElements);
  visit_compute_type(attrs.dtype, [&]<class T>(T) {
    parallel_for(tiling.count(), numel, [&](int64_t begin, int64_t end) {
      TileEvaluator<T> evaluator(attrs, numel);
      tiling.for_each(begin, end, [&](const Tiling::Tiles& tiles, Extent extent) {
        evaluator.evaluate(tiles, extent);
      });
    });
  });
}

const vm::KernelRegistration kRegistration{DeviceType::kCpu, kPointwise, pointwise};

}  // namespace
}  // namespace oneflow::kernels::cpu
