#pragma once

// Pointwise work that is part of another kernel. The operands have one shape, and it is unguarded.

#include "oneflow/vm/kernel.h"

namespace oneflow::cuda {

void copy_elements(vm::KernelContext& context, const vm::Operand& to, const vm::Operand& from);
void negate_elements(vm::KernelContext& context, const vm::Operand& to, const vm::Operand& from);
void rectify_elements(vm::KernelContext& context, const vm::Operand& values);
void add_elements(vm::KernelContext& context, const vm::Operand& to, const vm::Operand& from);

}  // namespace oneflow::cuda
