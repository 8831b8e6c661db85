#include "oneflow/passes/fusion_hoist.h"

#include <algorithm>
#include <bit>

#include "oneflow/vm/scheduling/worker.h"

namespace oneflow::passes {

void Hoist::start(vm::Worker& worker, std::span<const vm::Instruction> ahead,
                  const Members& members) {
  ahead_ = ahead;
  ledger_ = worker.ledger();
  on_cpu_ = worker.stream().device().is_cpu();
  position_ = 0;
  passed_over_ = 0;
  members_ = members;
  crossed_.clear();
}

const vm::Instruction* Hoist::next() {
  if (!members_[position_]) {
    ++passed_over_;
    for (const vm::Operand& operand : ahead_[position_].operands) protect(operand);
  }
  while (++position_ < ahead_.size()) {
    const vm::Instruction& instruction = ahead_[position_];
    // What is absorbed has launched already.
    if (instruction.released != nullptr || instruction.is(vm::kAbsorbed)) continue;
    return is_barrier(instruction) ? nullptr : &instruction;
  }
  return nullptr;
}

void Hoist::protect(const vm::Operand& operand) {
  if (operand.present()) crossed_.push_back({operand.storage, may_write(operand)});
}

bool Hoist::is_independent(const vm::Instruction& instruction) const {
  return std::ranges::none_of(instruction.operands, [&](const vm::Operand& operand) {
    return std::ranges::any_of(crossed_, [&](const Use& use) {
      return use.storage == operand.storage && (use.writes || may_write(operand));
    });
  });
}

std::optional<uint64_t> Hoist::checks_of(const vm::Instruction& instruction) const {
  uint64_t checks = 0;
  for (const vm::Operand& operand : instruction.operands) {
    const std::optional<uint64_t> own = checks_of(instruction, operand);
    if (!own) return std::nullopt;
    checks |= *own;
  }
  return checks;
}

std::optional<uint64_t> Hoist::checks_of(const vm::Instruction& instruction,
                                         const vm::Operand& operand) const {
  if (!operand.present()) return 0;
  const vm::Storage& storage = *operand.storage;
  // Borrowed memory may be another storage's too.
  if (storage.allocator == nullptr || storage.stranded_at != 0) return std::nullopt;
  // A failure spares the values that are older than the call, and the fused one is the head's.
  if (may_write(operand) && storage.data != nullptr &&
      (storage.created_in_call == instruction.origin.call) !=
          (storage.created_in_call == head().origin.call)) {
    return std::nullopt;
  }
  if (!storage.health.may_be_faulty()) return 0;
  const vm::Health health = storage.health.assess(ledger_, true);
  if (health.stops(instruction.origin.thread) || health.abort_tracker != nullptr)
    return std::nullopt;
  return replaces_all(operand) ? 0 : health.poisoning | health.skipping;
}

uint64_t Hoist::find_dead(std::span<const vm::Storage* const> storages) const {
  uint64_t open = (uint64_t{1} << storages.size()) - 1;
  uint64_t dead = 0;
  // Returns the storage's bit if its fate was open until now.
  const auto close = [&](const vm::Storage* storage) -> uint64_t {
    for (uint64_t rest = open; rest != 0; rest &= rest - 1) {
      const int i = std::countr_zero(rest);
      if (storages[i] != storage) continue;
      open ^= uint64_t{1} << i;
      return uint64_t{1} << i;
    }
    return 0;
  };
  for (size_t i = 1; i < ahead_.size() && open != 0; ++i) {
    const vm::Instruction& instruction = ahead_[i];
    if (instruction.released != nullptr) {
      const uint64_t bit = close(instruction.released);
      if (bit != 0 && instruction.released->other_uses.empty() &&
          !instruction.released->address_taken)
        dead |= bit;
    } else if (!members_[i] && !instruction.is(vm::kAbsorbed)) {
      // Even what is overwritten lives on: if that instruction fails, the value is kept.
      for (const vm::Operand& operand : instruction.operands) close(operand.storage);
    }
  }
  return dead;
}

}  // namespace oneflow::passes
