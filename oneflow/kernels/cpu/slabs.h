#pragma once

#include "oneflow/common/strides.h"
#include "oneflow/kernels/cpu/copy.h"
#include "oneflow/kernels/cpu/simd.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::kernels::cpu {

// Runs a kernel that stages its operands (copy.h) on one slab of them at a time, so that the
// stand-ins are small and every slab uses the same ones. The kernel treats each position of the two
// axes on its own, and takes any strides. A slab is at least `least` long on the second axis.
void in_slabs(vm::KernelContext& ctx, vm::KernelFunction kernel, int first_axis, int second_axis,
              int64_t least);

// A slab as a contiguous array in its compute dtype.
inline Staged packed_input(vm::KernelContext& ctx, const vm::Operand& slab) {
  return Staged::input(ctx, slab, compute_dtype(slab.dtype), contiguous_strides(slab.shape));
}
inline Staged packed_output(vm::KernelContext& ctx, const vm::Operand& slab) {
  return Staged::output(ctx, slab, compute_dtype(slab.dtype), contiguous_strides(slab.shape));
}

// For a kernel along the middle axis of [outer, length, inner], which stages only 16-bit floats.
template <vm::KernelFunction kKernel>
void in_slabs_if_staged(vm::KernelContext& ctx) {
  for (const vm::Operand& operand : ctx.operands) {
    if (is_16bit_float(operand.dtype)) return in_slabs(ctx, kKernel, 0, 2, 256);
  }
  kKernel(ctx);
}

}  // namespace oneflow::kernels::cpu
