#pragma once

#include <array>
#include <cstdint>

#include "oneflow/common/scalar.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

enum class PointwiseOp : uint8_t {
#define OF_POINTWISE(name, ...) name,
#include "oneflow/kernels/pointwise.def"
};

// Which dtypes an op takes, and what it returns.
enum class TypeRule : uint8_t {
  kAny,        // the promoted dtype
  kNumeric,    // the promoted dtype, which is not bool
  kFloat,      // the promoted dtype, or the default float for integers
  kBitwise,    // the promoted dtype, which is not a float
  kPredicate,  // bool, from a comparison in the promoted dtype
};

inline constexpr int kMaxPointwiseArgs = 4;

struct PointwiseInfo {
  const char* name;
  int arity;
  TypeRule rule;
  const char* formula;
};

constexpr int count_parameters(const char* parameters) {
  int count = 1;
  for (; *parameters != '\0'; ++parameters) count += *parameters == ',' ? 1 : 0;
  return count;
}

inline constexpr std::array kPointwiseTable{
#define OF_POINTWISE(name, use, parameters, rule, formula, ...) \
  PointwiseInfo{#name, count_parameters(parameters), TypeRule::rule, #formula},
#include "oneflow/kernels/pointwise.def"
};

constexpr const PointwiseInfo& info_of(PointwiseOp op) {
  return kPointwiseTable[static_cast<size_t>(op)];
}

struct PointwiseAttrs {
  PointwiseOp op{};
  // Tensor arguments are cast to this dtype. The formula then runs in a type T: float for the
  // 16-bit floats, the dtype itself for the other floats, int64 for integers and bool. Its result
  // is cast to this dtype (to bool for a predicate), and then to the output's.
  DType dtype{};
  // Bit i is set if argument i is immediates[i], which is cast straight to T, and not an operand.
  uint8_t immediate_mask = 0;
  Scalar immediates[kMaxPointwiseArgs];
};

// Operands: the output, then the tensor arguments in order, all of one shape, with any strides
// (0 where broadcast) and any dtypes. An argument may be the very elements of the output. Guarded.
// The op `copy` does all copies, casts and fills within a device, and keeps the bits when it casts
// nothing. On the CPU, an integer division by zero is an error.
inline constexpr vm::KernelSpec kPointwise{"pointwise",
                                           {.layout = vm::LayoutRule::kElementwise, .light = true}};

}  // namespace oneflow::kernels
