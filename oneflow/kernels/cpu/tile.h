#pragma once

// Arithmetic loops are compiled for packed arrays of a compute type only. An operand with other
// strides or another dtype reaches them one tile at a time, through a block that stays in L1.

#include <cstddef>
#include <cstdint>

#include "oneflow/common/dtype.h"

namespace oneflow::kernels::cpu {

inline constexpr int64_t kBlockElements = 1024;

struct Block {
  alignas(64) std::byte bytes[kBlockElements * sizeof(int64_t)];
};

struct Extent {
  int64_t rows = 0;
  int64_t columns = 0;

  int64_t count() const { return rows * columns; }
  bool operator==(const Extent&) const = default;
};

// A matrix within an operand. Strides count elements.
struct Tile {
  void* data;
  DType dtype;
  int64_t row_stride;
  int64_t column_stride;

  // Whether its elements are consecutive, row after row.
  bool is_packed(Extent extent) const {
    return (column_stride == 1 || extent.columns == 1) &&
           (row_stride == extent.columns || extent.rows == 1);
  }
};

inline void* element_at(void* data, DType dtype, int64_t offset) {
  return static_cast<std::byte*>(data) + offset * static_cast<int64_t>(item_size(dtype));
}

// Copies between tiles of one dtype and any extent.
void copy_tile(const Tile& target, const Tile& source, Extent extent);

// Returns a tile's elements, packed and cast to `dtype`: where they lie if they are so already, and
// otherwise in `block`, which they must fit.
const void* read_tile(const Tile& source, Extent extent, DType dtype, Block& block);

// Casts packed `values` of `dtype`, no more than fit a block, into a tile.
void write_tile(const Tile& target, Extent extent, const void* values, DType dtype);

}  // namespace oneflow::kernels::cpu
