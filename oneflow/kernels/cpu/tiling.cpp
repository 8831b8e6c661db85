#include "oneflow/kernels/cpu/tiling.h"

#include <bit>

namespace oneflow::kernels::cpu {

template <int kOperands>
BasicTiling<kOperands>::BasicTiling(std::span<const vm::Operand> operands, int64_t capacity)
    : operands_(operands), outer_(operands) {
  outer_.follow(0);
  outer_.coalesce();
  columns_ = outer_.take(0);

  int row_axis = transposed_axis();
  const bool transposes = row_axis >= 0;
  if (!transposes) {
    // Tiny tiles would be all overhead, so a longer axis then takes the place of the next one.
    constexpr int64_t kTinyTile = 64;
    row_axis = 0;
    for (int i = 1; i < outer_.rank() && columns_.size * outer_[row_axis].size < kTinyTile; ++i) {
      if (outer_[i].size > outer_[row_axis].size) row_axis = i;
    }
  }
  rows_ = outer_.take(row_axis);

  step_ = {rows_.size, columns_.size};
  if (step_.count() <= capacity) return;
  // A square tile uses whole cache lines on both sides of a transposition.
  const int64_t side = int64_t{1} << (std::bit_width(static_cast<uint64_t>(capacity)) - 1) / 2;
  step_.columns = std::min(columns_.size, capacity / (transposes ? std::min(side, rows_.size) : 1));
  step_.rows = std::min(rows_.size, capacity / step_.columns);
  row_steps_ = ceil_div(rows_.size, step_.rows);
  column_steps_ = ceil_div(columns_.size, step_.columns);
}

template <int kOperands>
int BasicTiling<kOperands>::transposed_axis() const {
  for (size_t operand = 1; operand < operands_.size(); ++operand) {
    if (columns_.strides[operand] <= 1) continue;
    for (int i = 0; i < outer_.rank(); ++i) {
      if (outer_[i].strides[operand] == 1) return i;
    }
  }
  return -1;
}

template class BasicTiling<kMaxPointwiseArgs + 1>;
template class BasicTiling<PointwiseProgram::kMaxOutputs + PointwiseProgram::kMaxInputs>;

}  // namespace oneflow::kernels::cpu
