#pragma once

// Which of a window's instructions may move up into its first, and what is dead after them.

#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "oneflow/kernels/fused.h"
#include "oneflow/vm/access.h"
#include "oneflow/vm/scheduling/window_pass.h"

namespace oneflow::passes {

// A hoisted result takes its memory early, so only single elements go further than this.
inline constexpr int kMostPassedOver = 8;

// Whether nothing may move past it.
inline bool is_barrier(const vm::Instruction& instruction) {
  return !instruction.waits.empty() || instruction.abort_tracker != nullptr ||
         instruction.records_event();
}

// Walks the window once. Each instruction on the way is either taken as a member, or passed over.
class Hoist {
 public:
  using Members = std::bitset<vm::kLongestView>;

  // The first instruction is a member from the start, and others may be.
  void start(vm::Worker& worker, std::span<const vm::Instruction> ahead,
             const Members& members = 1);

  const vm::Instruction& head() const { return ahead_[0]; }
  bool on_cpu() const { return on_cpu_; }
  const Members& members() const { return members_; }
  int passed_over() const { return passed_over_; }

  // The next instruction that has a kernel. Null once there is one that nothing may cross.
  const vm::Instruction* next();
  // Makes a member of what next() has just returned.
  void take() { members_.set(position_); }
  void put_back(size_t position) { members_.reset(position); }
  void keep_only(const Members& members) { members_ &= members; }
  bool is_at_end() const { return position_ >= ahead_.size(); }
  std::span<const vm::Instruction> rest() const { return ahead_.subspan(position_); }
  size_t position() const { return position_; }
  // Later members keep clear of this access, as if they had passed over it.
  void protect(const vm::Operand& operand);
  // Whether the instruction does the same if it runs ahead of all that has been passed over.
  bool is_independent(const vm::Instruction& instruction) const;

  // The unsettled checks that an operand brings to the instruction, as slots of the stream's ledger
  // (see vm/errors/faults.h). None if the instruction must launch alone.
  std::optional<uint64_t> checks_of(const vm::Instruction& instruction,
                                    const vm::Operand& operand) const;
  // Those of all its operands.
  std::optional<uint64_t> checks_of(const vm::Instruction& instruction) const;

  // Bit i is set if nothing but the members uses storage i before the window releases it.
  uint64_t find_dead(std::span<const vm::Storage* const> storages) const;

 private:
  struct Use {
    const vm::Storage* storage;
    bool writes;
  };

  std::span<const vm::Instruction> ahead_;
  const vm::CheckLedger* ledger_ = nullptr;
  bool on_cpu_ = false;
  size_t position_ = 0;
  int passed_over_ = 0;
  Members members_;
  std::vector<Use> crossed_;
};

// Whether it starts where the widest load can. A member's storage always does.
inline bool is_aligned(const vm::Operand& operand) {
  return operand.offset * item_size(operand.dtype) % kernels::kFusedAlignment == 0;
}

}  // namespace oneflow::passes
