#include "oneflow/passes/fusion_sinking.h"

#include <algorithm>
#include <vector>

#include "oneflow/kernels/index.h"
#include "oneflow/passes/fusion_epilogues.h"
#include "oneflow/passes/fusion_regions.h"

namespace oneflow::passes {
namespace {

using vm::Instruction;
using vm::Operand;

// Releases not counted. The inputs stay in memory for this long.
constexpr int kMostSunkPast = 16;

bool has_kernel(const Instruction& instruction) {
  return instruction.released == nullptr && !instruction.is(vm::kAbsorbed);
}

bool touches(const Instruction& instruction, const vm::Storage* storage) {
  return std::ranges::count(instruction.operands, storage, &Operand::storage) != 0;
}

// A lookup needs its table in memory.
bool can_take_formula(const Instruction& instruction, const vm::Storage* storage) {
  const bool is_table =
      (instruction.is(kernels::kGather) && instruction.operands[1].storage == storage) ||
      (instruction.is(kernels::kScatter) && instruction.operands[0].storage == storage);
  return !is_table && has_nest(instruction);
}

// Whether only formulas use the storage's value before it is replaced or released.
bool can_stay_unwritten(const vm::Storage* storage, std::span<const Instruction> later) {
  for (const Instruction& instruction : later) {
    if (instruction.released == storage) return storage->other_uses.empty();
    if (!has_kernel(instruction) || !touches(instruction, storage)) continue;
    if (!can_take_formula(instruction, storage)) return false;
    const Operand& output = instruction.operands[0];
    if (output.storage == storage && replaces_all(output)) return true;
  }
  return false;
}

class Sinker {
 public:
  Sinker(std::span<Instruction> ahead, const Hoist::Members& members)
      : ahead_(ahead), members_(members), end_(find_first_conflict()) {}

  bool spares_a_result(size_t smallest_bytes) const {
    const auto is_spared = [&](const Operand* result) {
      return may_write(*result) && result->storage->bytes >= smallest_bytes &&
             touches(ahead_[end_], result->storage) &&
             (passes_only_sources_ ? can_take_formula(ahead_[end_], result->storage)
                                   : can_stay_unwritten(result->storage, ahead_.subspan(end_)));
    };
    // Two regions could sink past each other without end, but not a large and a small one.
    const bool is_the_large_one =
        largest_passed_ < smallest_bytes && ahead_[0].operands[0].storage->bytes >= smallest_bytes;
    return end_ != 0 && (passes_fixed_ || is_the_large_one) &&
           std::ranges::any_of(operands_, is_spared);
  }

  size_t run() {
    if (end_ == 0) return 0;
    std::vector<Instruction> sunk;
    sunk.reserve(sinks_.count());
    for (size_t i = 0, kept = 0; i < end_; ++i) {
      if (sinks_[i]) {
        sunk.push_back(std::move(ahead_[i]));
      } else {
        ahead_[kept++] = std::move(ahead_[i]);
      }
    }
    std::ranges::move(sunk, &ahead_[end_ - sunk.size()]);
    return end_;
  }

 private:
  bool is_used(const vm::Storage* storage, bool only_if_written) const {
    return std::ranges::any_of(operands_, [&](const Operand* own) {
      return own->storage == storage && (!only_if_written || may_write(*own));
    });
  }

  // 0 if it is out of reach, or if it comes next.
  size_t find_first_conflict() {
    uint64_t newest_member = 0;
    int passed = 0;
    for (size_t i = 0; i < ahead_.size() && passed <= kMostSunkPast; ++i) {
      const Instruction& instruction = ahead_[i];
      if (members_[i]) {
        for (const Operand& operand : instruction.operands) operands_.push_back(&operand);
        sinks_.set(i);
        newest_member = std::max(newest_member, instruction.order);
      } else if (!has_kernel(instruction)) {
        sinks_[i] = is_used(instruction.released, false);
      } else {
        if (is_barrier(instruction) || instruction.is(vm::kEndIteration)) return 0;
        const auto conflicts = [&](const Operand& operand) {
          return is_used(operand.storage, !may_write(operand));
        };
        if (std::ranges::any_of(instruction.operands, conflicts)) return passed != 0 ? i : 0;
        if (instruction.order < newest_member &&
            (takes_epilogue(instruction) || takes_epilogue(ahead_[0]))) {
          return 0;
        }
        passes_fixed_ = passes_fixed_ || !has_nest(instruction);
        passes_only_sources_ = passes_only_sources_ && instruction.operands.size() == 1;
        if (has_nest(instruction))
          largest_passed_ = std::max(largest_passed_, instruction.operands[0].storage->bytes);
        ++passed;
      }
    }
    return 0;
  }

  std::span<Instruction> ahead_;
  const Hoist::Members& members_;
  std::vector<const Operand*> operands_;  // of the members so far
  Hoist::Members sinks_;
  bool passes_fixed_ = false;
  size_t largest_passed_ = 0;        // of the results, in bytes
  bool passes_only_sources_ = true;  // instructions that read nothing
  size_t end_;
};

}  // namespace

size_t sink_region(std::span<Instruction> ahead, const Hoist::Members& members,
                   size_t smallest_bytes) {
  Sinker sinker(ahead, members);
  return sinker.spares_a_result(smallest_bytes) ? sinker.run() : 0;
}

size_t sink_to_epilogue(std::span<Instruction> ahead, const Hoist::Members& members) {
  return Sinker(ahead, members).run();
}

}  // namespace oneflow::passes
