#pragma once

// Folds what follows a library's or a hand-written kernel into it, where it has operands for that:
//
//   a loss's float32 gradient -> a cast to 16 bits
//   a 16-bit convolution -> [a scale and shift for each channel] -> [a residual] -> [ReLU]
//   a large 16-bit product, with its bias -> ReLU
//
// A convolution's result is then rounded once, and a product may sum in another order. So those are
// left out where bits must repeat.

#include <optional>
#include <vector>

#include "oneflow/passes/fusion_hoist.h"

namespace oneflow::passes {

// On a GPU.
bool takes_epilogue(const vm::Instruction& instruction);
// A product's epilogue has no other inputs, so nothing is reordered for it.
bool takes_relu(const vm::Instruction& instruction);

struct Epilogue {
  const vm::KernelSpec* kernel;
  vm::Attributes attributes;
  std::vector<vm::Operand> operands;
  int unwritten = 0;
  // One more op would fold in, if the members came after what computes its other inputs.
  bool is_blocked = false;
};

// The hoist's head is all that it has. What folds in becomes its members.
Epilogue fold_epilogue(Hoist& hoist);

}  // namespace oneflow::passes
