#pragma once

// cuBLASLt's fast kernels need every line of every matrix to start and end on a multiple of 16
// bytes. A large product with an odd size, such as a vocabulary of 50257, is brought into that
// form: misaligned matrices get padded stand-ins, and the odd ends are multiplied apart.

#include "oneflow/vm/kernel.h"

namespace oneflow::cuda {

// The operands of kernels::kMatmul, except that the output's rows may have gaps between them.
struct Product {
  vm::Operand output;
  vm::Operand a;
  vm::Operand b;
  vm::Operand bias;
  // Unless it is 0, adds so many times what the output holds. There is then no bias.
  float beta = 0;
};

// Whether it is in that form as it is.
bool is_aligned(const Product& product);

using Multiply = void (*)(vm::KernelContext&, const Product&);

// Calls `multiply` on the product or, where that is faster, on aligned parts of it.
void multiply_aligned(vm::KernelContext& context, Product product, Multiply multiply);

}  // namespace oneflow::cuda
