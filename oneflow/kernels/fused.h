#pragma once

// The kernels that the fusion pass puts in the place of several others. Each gives the very bits
// that those would have given, and is guarded in all that it writes.
//
// A program's operands are its outputs, then its inputs, all of one shape. No output has an element
// twice or shares one with another operand, except that an input may be the very same elements.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "oneflow/common/strides.h"
#include "oneflow/kernels/batch_norm.h"
#include "oneflow/kernels/pointwise_program.h"

namespace oneflow::kernels {

// The attributes of kFusedPointwise, and the start of the other fused kernels'.
struct ProgramCall {
  uint32_t id = 0;  // see intern_program()
  Immediates immediates{};

  const PointwiseProgram& program() const { return interned_program(id); }
};

// Operands: the program's, with any strides (0 where broadcast). On the CPU, the program divides no
// integers, so it cannot fail half way.
inline constexpr vm::KernelSpec kFusedPointwise{"fused_pointwise"};

// Operands: the program's, again and again for each entry of a list. No entry writes what another
// uses. Those of an entry are dense, with one order in memory, and aligned to kFusedAlignment
// bytes, except for the inputs that repeat one element, which are the same ones in every entry.
inline constexpr vm::KernelSpec kFusedLists{"fused_lists"};

inline bool is_repeated_in_list(const vm::Operand& operand) {
  return operand.numel() > 1 && extent(operand.shape, operand.strides) == 1;
}

// It has no padding, so the same work has the same bytes.
struct FusedBatchNormAttrs {
  ProgramCall call;
  double epsilon = 0;
  double momentum = 0;
  uint64_t training = 0;

  BatchNormAttrs plain() const { return {epsilon, momentum, training != 0}; }
};
static_assert(sizeof(FusedBatchNormAttrs) == sizeof(ProgramCall) + 3 * sizeof(double));

// The operands of the next two are the unfused kernel's, then the program's. All the images have
// one order in memory, and are dense and aligned to kFusedAlignment bytes. The program writes
// none of the unfused kernel's operands, except as stated.
inline constexpr size_t kBatchNormOperands = 8;
inline constexpr size_t kFusedAlignment = 16;
inline constexpr int kMaxBatchNormProgramOperands = 6;

// The program is an epilogue. Its input 0 is given as the batch norm's input, and stands for the
// result. The batch norm's own output is absent.
inline constexpr vm::KernelSpec kFusedBatchNorm{"fused_batch_norm"};

// The program is a prologue, and its output 0 is the gradient that the batch norm reads. That may
// lie in the very elements of the input's gradient, which then replaces it. There are sums to take:
// it is training, or the gradient of the weight or bias is present.
inline constexpr vm::KernelSpec kFusedBatchNormGrad{"fused_batch_norm_grad"};

}  // namespace oneflow::kernels
