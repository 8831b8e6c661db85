#pragma once

// Generates the source of pointwise kernels from the formulas of pointwise.def.

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "oneflow/kernels/cuda/compiler.h"
#include "oneflow/kernels/pointwise.h"

namespace oneflow::cuda {

// Ops applied in turn to one element of each input. The last one's result is the output.
struct PointwiseChain {
  struct Value {
    enum class Kind : uint8_t { kInput, kImmediate, kStep } kind;
    int index;
  };
  // As in kernels::PointwiseAttrs. The result is rounded to `result`, just as if it were stored.
  struct Step {
    kernels::PointwiseOp op;
    DType dtype;
    DType result;
    std::array<Value, kernels::kMaxPointwiseArgs> arguments;
  };

  std::vector<DType> inputs;
  std::vector<Step> steps;
};

// Which kernel of device/pointwise.cuh runs a chain, and how it loads.
struct PointwiseWalk {
  enum class Path : uint8_t { kDense, kStrided, kTiled } path = Path::kDense;
  uint8_t width = 1;
  // Bit i is set if one element of input i serves a whole pack.
  uint8_t repeat_mask = 0;
};

KernelCode pointwise_code(const PointwiseChain& chain, PointwiseWalk walk);

// The chain for one op, whose arguments are immediates where `attrs` says so and otherwise inputs.
PointwiseChain single_op_chain(const kernels::PointwiseAttrs& attrs, DType output,
                               std::vector<DType> inputs);

// The type T of a formula.
constexpr DType formula_dtype(DType dtype) {
  return is_floating(dtype) ? math_dtype(dtype) : DType::kInt64;
}

}  // namespace oneflow::cuda
