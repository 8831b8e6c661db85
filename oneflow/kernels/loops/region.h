#pragma once

// What the fusion compiler is given: instructions in program order, and which results are needed.

#include <array>
#include <bitset>
#include <span>
#include <vector>

#include "oneflow/kernels/loops/program.h"

namespace oneflow::kernels::loops {

inline constexpr int kMaxMembers = 63;
inline constexpr int kMaxStorages = 128;  // as many operands as vm::Launch tells apart
inline constexpr int kMaxMemberOperands = 6;
using StorageSet = std::bitset<kMaxStorages>;

// It writes its operand 0 and reads the others.
struct Member {
  const vm::KernelSpec* kernel;
  const vm::Attributes* attributes;
  std::span<const vm::Operand> operands;
  std::array<uint8_t, kMaxMemberOperands> storages{};

  // How many words its numbers take in a PlanCall.
  int words() const;
};

// Its storages have numbers, and each starts at an address that is aligned for any pack.
struct Region {
  std::vector<Member> members;
  std::vector<size_t> bytes;  // of each storage
  StorageSet alive;           // those whose values are needed afterwards
};

// One instruction as nested loops, as few as its strides allow.
struct Nest {
  enum class Form : uint8_t {
    kNone,  // the compiler does not take it
    kPointwise,
    kGather,
    kShortReduction,  // so few elements meet that each is a term of a formula
    // These are always in loops of their own shape.
    kScatter,
    kRowReduction,
    kLongRowReduction,
    kColumnReduction,
    kSoftmax,  // or its gradient
  };
  struct Axis {
    int64_t size;
    std::array<int64_t, kMaxMemberOperands> strides;
  };
  static constexpr int kMaxTerms = 8;

  Form form = Form::kNone;
  int rank = 0;
  std::array<Axis, kMaxAxes> axes;  // the innermost first
  // Of the forms that reduce rows or columns.
  int64_t columns = 0;
  int64_t rows = 0;
  int width = 0;
  // Of a short reduction, whose axes are its output's: where each term is in the input.
  int terms = 0;
  std::array<int64_t, kMaxTerms> term_offsets;

  bool is_formula() const { return form < Form::kScatter; }
  int64_t numel() const;
};

// The order of summing follows from a nest alone. So a sum has the same bits in any loop, and a
// back end that has loops runs as one every instruction that has a nest and sums floats.
Nest nest_of(const Member& member);

}  // namespace oneflow::kernels::loops
