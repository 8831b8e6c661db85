#pragma once

// Generates the source of pointwise kernels from the formulas of pointwise.def.

#include <cstdint>
#include <functional>
#include <iosfwd>

#include "oneflow/kernels/cuda/compilation/compiler.h"
#include "oneflow/kernels/pointwise_program.h"

namespace oneflow::cuda {

// Which kernel of device/pointwise.cuh runs a program, and how it loads.
struct PointwiseWalk {
  enum class Path : uint8_t { kDense, kStrided, kTiled, kLists } path = Path::kDense;
  uint8_t width = 1;
  // Bit i is set if one element of input i serves a whole pack.
  uint16_t repeat_mask = 0;
};

// A block that assigns one step's result to `target`. `tensor` spells an argument that is no
// number.
void write_step(std::ostream& out, const kernels::PointwiseProgram::Step& step,
                const std::string& target, const char* immediates,
                const std::function<std::string(kernels::PointwiseProgram::Value)>& tensor);

// `capacity` is that of the kernel's parameter.
KernelCode pointwise_code(const kernels::PointwiseProgram& program, PointwiseWalk walk,
                          int capacity);

// Gives a kernel one more template argument: the program's Formula (see device/formula.cuh).
KernelCode with_formula(KernelCode kernel, const kernels::PointwiseProgram& program);

}  // namespace oneflow::cuda
