#pragma once

// Note: Sinking.
//
// An instruction cannot move up past one that computes its input. In `silu(gate(x)) * up(x)` that
// keeps the product from joining the activation, whose result would go through memory. So a region
// may move down to the instruction that uses it instead, along with the releases of its operands.

#include <cstddef>
#include <span>

#include "oneflow/passes/fusion_hoist.h"

namespace oneflow::passes {

// These move the members down to the first instruction that conflicts with them, and return how
// many of the first instructions have changed places. Nothing moves for ever: a region goes past at
// least one instruction that is in no region, and a kernel that takes an epilogue never changes
// places twice with the same instruction.

// It does so only if that keeps a result of this size out of memory. Past instructions that read
// nothing, such as the draw of a dropout's mask, it is enough that the result is read once less.
size_t sink_region(std::span<vm::Instruction> ahead, const Hoist::Members& members,
                   size_t smallest_bytes);
size_t sink_to_epilogue(std::span<vm::Instruction> ahead, const Hoist::Members& members);

}  // namespace oneflow::passes
