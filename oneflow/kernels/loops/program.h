#pragma once

// Note: Loops.
//
// The fusion compiler turns a region of instructions into a few loops, each of which is one kernel.
// A loop visits every position of a shape, whose axes are columns (the innermost), then rows, then
// a batch. At each it loads elements, computes, and stores. It may also reduce along the columns,
// and use that result in the same row, or reduce down the rows.
//
// Views are arithmetic on a position, so a reshape, a slice or a broadcast costs nothing. What was
// written in pieces, such as a `cat` or a slice's gradient, is a choice between boxes of the shape.
//
// A Program holds no size, stride or number, so one compilation serves them all. A Loop adds those.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "oneflow/kernels/pointwise.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::kernels::loops {

inline constexpr int kMaxAxes = 6;
inline constexpr int kMaxStatements = 160;
inline constexpr int kMaxAccesses = 32;
inline constexpr int kMaxLayouts = 10;
inline constexpr int kMaxBoxes = 6;
inline constexpr int kMaxNumbers = 8;
inline constexpr int kBlockThreads = 256;

// Axis 0 varies fastest. An unused axis has the size 1 and the stride 0.
using PerAxis = std::array<int64_t, kMaxAxes>;

struct Box {
  PerAxis begin{};
  PerAxis end{};
  bool operator==(const Box&) const = default;
};

// How often a value differs within a row. A pack is the neighbouring columns that move together.
enum class Spread : uint8_t { kRow, kPack, kLane };

struct Statement {
  enum class Kind : uint8_t {
    kLoad,       // from its access, moved by argument 0 if there is one; anything outside its box
    kCompute,    // a pointwise op, as in PointwiseAttrs; the arguments are its tensors
    kSelect,     // argument 0 inside the box, and argument 1 outside
    kOffset,     // argument 0 times its number, plus argument 1 if there is one
    kDivide,     // argument 0 over its number, which is a double
    kReduceRow,  // argument 0, over the columns
    // The rest have no value, and write argument 0 to their access.
    kStore,
    kStoreRow,       // once for each row
    kAdd,            // atomically, moved by argument 1
    kReduceColumns,  // over the rows, and divided by its number
    kReduceTiles,    // the same over the columns, where a row is longer than a tile
  };

  Kind kind{};
  DType dtype{};  // of its value, or of the elements that it writes
  Spread spread{};
  ReduceOp reduction{};
  PointwiseOp op{};
  DType op_dtype{};
  uint8_t immediate_mask = 0;
  uint8_t first_word = 0;
  // Indices into the loop's lists, or -1.
  int16_t access = -1;
  int16_t box = -1;
  int16_t number = -1;
  std::array<int16_t, kMaxPointwiseArgs> arguments{-1, -1, -1, -1};

  bool writes() const { return kind >= Kind::kStore; }
  // Whether each block has a partial result, and a second kernel combines those.
  bool has_partials() const { return kind >= Kind::kReduceColumns; }
  // The argument that moves its access, or -1.
  int shift() const {
    if (kind == Kind::kLoad) return arguments[0];
    return kind == Kind::kAdd ? arguments[1] : -1;
  }
  bool operator==(const Statement&) const = default;
};

// Every load that nothing moves happens before the first write.
struct Program {
  struct Access {
    uint8_t layout = 0;
    bool packed = false;  // a pack of it is adjacent and aligned
  };
  struct Layout {
    uint8_t moving_axes = 0;  // a bit for each whose stride is not 0
    bool adjacent = false;    // the stride of axis 0 is 1
  };

  int rank = 1;
  int column_axes = 1;
  int row_axes = 0;
  int width = 1;          // of a pack
  int slots = 1;          // the packs of a row that a thread holds
  bool has_tail = false;  // the one axis ends with part of a pack
  bool is_flat = true;    // all axes are columns, and nothing is reduced
  bool is_large = false;  // positions and offsets need 64 bits
  std::vector<Statement> statements;
  std::vector<Access> accesses;
  std::vector<Layout> layouts;
  std::vector<uint8_t> bounded_axes;  // of each box

  // Its first few ops, for example "add_square_sum".
  std::string name() const;
  uint64_t hash() const;
};

// A team of threads takes a tile of a row's columns. A block's teams take the rows of one chunk.
struct Tiling {
  int team = kBlockThreads;
  int64_t tiles = 1;
  int64_t chunks = 1;
  int64_t chunk_rows = 1;
};

struct Loop {
  struct Place {
    int operand = 0;
    int64_t offset = 0;  // of position 0, which may lie outside a load's box and its operand
    DType dtype{};
  };

  Program program;
  uint64_t hash = 0;  // of the program
  PerAxis sizes{};
  Tiling tiling;
  std::vector<Place> places;     // of each access
  std::vector<PerAxis> strides;  // of each layout
  std::vector<Box> boxes;
  std::vector<int64_t> numbers;
  std::vector<uint8_t> words;  // where each word of its immediates is in the call's

  int64_t size_of_axes(int first, int last) const;
  int64_t columns() const { return size_of_axes(0, program.column_axes); }
  int64_t rows() const {
    return size_of_axes(program.column_axes, program.column_axes + program.row_axes);
  }
  int64_t batch() const { return size_of_axes(program.column_axes + program.row_axes, kMaxAxes); }
};

// What runs in the place of a region.
struct Plan {
  struct Use {
    int storage;  // as the region numbers them
    DType dtype;
    vm::Access access;
  };

  uint64_t serial = 0;  // never given twice
  uint64_t hash = 0;    // of its programs
  std::vector<Loop> loops;
  std::vector<Use> operands;
  int unwritten = 0;  // how many results never reach memory
  double bytes_saved = 0;
};

inline constexpr int kMaxWords = 24;

struct PlanCall {
  const Plan* plan = nullptr;
  uint64_t serial = 0;  // the plan's, because a later one may have the same address
  std::array<uint32_t, kMaxWords> immediates{};
};

// Operands: the plan's, each a whole storage as a flat array, and any more that it is to depend on.
// Guarded. It gives the very bits that the region's instructions would have given. The CPU's kernel
// only interprets it, for tests.
inline constexpr vm::KernelSpec kFusedLoops{"fused_loops"};

}  // namespace oneflow::kernels::loops
