#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "oneflow/kernels/cpu/loop_nest.h"
#include "oneflow/kernels/cpu/simd.h"
#include "oneflow/kernels/cpu/tile.h"
#include "oneflow/kernels/pointwise_program.h"

namespace oneflow::kernels::cpu {

// Cuts the operands of an elementwise kernel into tiles, in the memory order of the first.
template <int kOperands>
class BasicTiling {
 public:
  using Tiles = Tile[kOperands];

  // No tile has more than `capacity` elements.
  BasicTiling(std::span<const vm::Operand> operands, int64_t capacity);

  int64_t count() const { return outer_.count() * row_steps_ * column_steps_; }

  // Calls visit(tiles, extent), with one tile per operand, for the tiles numbered [begin, end).
  template <class Visit>
  void for_each(int64_t begin, int64_t end, const Visit& visit) const {
    int64_t column = begin % column_steps_ * step_.columns;
    int64_t row = begin / column_steps_ % row_steps_ * step_.rows;
    int64_t plane = begin / column_steps_ / row_steps_;
    typename Nest::Offsets origin = outer_.offsets(plane);
    for (int64_t number = begin; number < end; ++number, column += step_.columns) {
      if (column >= columns_.size) {
        column = 0;
        row += step_.rows;
      }
      if (row >= rows_.size) {
        row = 0;
        origin = outer_.offsets(++plane);
      }
      Tiles tiles;
      for (size_t i = 0; i < operands_.size(); ++i) {
        const int64_t offset = origin[i] + row * rows_.strides[i] + column * columns_.strides[i];
        tiles[i] = {element_at(operands_[i].data, operands_[i].dtype, offset), operands_[i].dtype,
                    rows_.strides[i], columns_.strides[i]};
      }
      visit(tiles, Extent{std::min(step_.rows, rows_.size - row),
                          std::min(step_.columns, columns_.size - column)});
    }
  }

 private:
  using Nest = LoopNest<kOperands>;

  // An axis on which some operand is consecutive while its columns are far apart, or -1.
  int transposed_axis() const;

  std::span<const vm::Operand> operands_;
  Nest outer_;
  typename Nest::Axis columns_;
  typename Nest::Axis rows_;
  Extent step_;
  int64_t row_steps_ = 1;
  int64_t column_steps_ = 1;
};

using Tiling = BasicTiling<kMaxPointwiseArgs + 1>;
using ProgramTiling = BasicTiling<PointwiseProgram::kMaxOutputs + PointwiseProgram::kMaxInputs>;

}  // namespace oneflow::kernels::cpu
