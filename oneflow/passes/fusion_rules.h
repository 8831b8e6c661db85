#pragma once

// What fuses with what.

#include "oneflow/passes/fusion_chain.h"

namespace oneflow::passes {

// One kernel to launch in the place of a Hoist's members.
struct Fusion {
  const vm::KernelSpec* kernel = nullptr;
  const vm::Instruction* anchor = nullptr;  // the member that is not pointwise, if there is one
  BoundProgram bound;

  // The fused instruction's parts, given the id of the program.
  vm::Attributes attributes(uint32_t id) const;
  std::vector<vm::Operand> operands() const;
};

bool can_lead_fusion(const vm::Instruction& instruction);

// It keeps its lists from one window to the next, to save their allocation.
class FusionFinder {
 public:
  // Null if the first instruction fuses with no other. The result holds until the next call.
  const Fusion* find(vm::Worker& worker, std::span<const vm::Instruction> ahead);
  const Hoist::Members& members() const { return hoist_.members(); }

 private:
  bool start_with_pointwise(bool cautious);
  bool start_with_batch_norm(bool cautious);
  void gather();
  bool belongs(const vm::Instruction& instruction) const;
  bool end_with_batch_norm_grad(const vm::Instruction& instruction);

  Hoist hoist_;
  Chain chain_;
  Fusion fusion_;
};

}  // namespace oneflow::passes
