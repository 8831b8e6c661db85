#pragma once

// Note: Lists.
//
// An optimizer that is written as ops does the same to each parameter, and autocast casts each
// weight. On small tensors every such launch costs more than its bytes. So where the window repeats
// a region's pointwise ops on other dense tensors that are ready, one kernel takes them all.

#include <span>
#include <vector>

#include "oneflow/passes/fusion_programs.h"

namespace oneflow::passes {

// It keeps its lists from one window to the next, to save their allocation.
class ListFinder {
 public:
  // Null if nothing repeats `region`, which are the members that lead the window. The result and
  // hoist() hold until the next call.
  const Fusion* find(vm::Worker& worker, std::span<const vm::Instruction> ahead,
                     const Hoist::Members& region);
  const Hoist& hoist() const { return hoist_; }
  bool updates_in_place() const;

 private:
  bool may_repeat(std::span<const vm::Instruction> ahead, const Hoist::Members& region);
  bool add_first();
  void gather(const Hoist::Members& region);
  bool add_repeat();
  bool feeds_a_region(const vm::Operand& result) const;

  Hoist hoist_;
  Chain chain_;
  std::vector<const vm::Instruction*> model_;
  std::vector<const vm::Instruction*> repeat_;
  BoundProgram bound_;
  Fusion fusion_;
  uint64_t checks_ = 0;
  size_t new_bytes_ = 0;
};

}  // namespace oneflow::passes
