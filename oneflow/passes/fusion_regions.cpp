#include "oneflow/passes/fusion_regions.h"

#include <algorithm>
#include <bit>

#include "oneflow/common/strides.h"
#include "oneflow/kernels/batch_norm.h"
#include "oneflow/vm/replay/signature.h"

namespace oneflow::passes {
namespace {

namespace loops = kernels::loops;
using vm::Instruction;
using vm::Operand;

// The search ends after so many instructions that add nothing to the first one's group.
constexpr int kLongestGap = 12;

constexpr size_t kSmallPieceBytes = size_t{1} << 20;

loops::Member member_for(const Instruction& instruction) {
  return {instruction.kernel, &instruction.attributes, instruction.operands, {}};
}

}  // namespace

bool has_nest(const Instruction& instruction) {
  return loops::nest_of(member_for(instruction)).form != loops::Nest::Form::kNone;
}

bool RegionFinder::find(vm::Worker& worker, std::span<const Instruction> ahead) {
  // Which results are alive is known only once the members are. So the first try hopes for the
  // best.
  for (const bool cautious : {false, true}) {
    hoist_.start(worker, ahead);
    candidates_.clear();
    groups_.clear();
    uses_.clear();
    slots_ = {};
    words_ = 0;
    is_cut_short_ = false;
    feeds_batch_norm_ = false;
    if (!consider(ahead[0], false)) return false;
    gather(cautious);
    describe_region(ahead);
    if (fails_as_its_members_would()) return true;
  }
  return false;
}

void RegionFinder::gather(bool cautious) {
  for (int gap = 0; gap < kLongestGap && hoist_.passed_over() <= kMostPassedOver; ++gap) {
    const Instruction* instruction = hoist_.next();
    if (instruction == nullptr) {
      is_cut_short_ = hoist_.is_at_end() && std::popcount(groups_[0]) > 1;
      return;
    }
    const Set before = groups_[0];
    if (consider(*instruction, cautious)) {
      hoist_.take();
    } else if (instruction->is(kernels::kBatchNormGrad)) {
      for (const Operand& operand : instruction->operands) {
        const Use* use = find_use(operand.storage);
        if (use != nullptr && use->writer >= 0 && (before >> use->writer & 1) != 0)
          feeds_batch_norm_ = true;
      }
    }
    if (groups_[0] != before) gap = -1;
  }
}

uint8_t& RegionFinder::slot_for(const vm::Storage* storage) {
  static_assert(loops::kMaxStorages < std::tuple_size_v<decltype(slots_)>);
  auto place = static_cast<uint8_t>(vm::hash_mix(0, storage) >> 56);
  while (slots_[place] != 0 && uses_[slots_[place] - 1].storage != storage) ++place;
  return slots_[place];
}

RegionFinder::Use* RegionFinder::find_use(const vm::Storage* storage) {
  const uint8_t slot = slot_for(storage);
  return slot != 0 ? &uses_[slot - 1] : nullptr;
}

bool RegionFinder::consider(const Instruction& instruction, bool cautious) {
  const int words = member_for(instruction).words();
  if (candidates_.size() == loops::kMaxMembers || words_ + words > loops::kMaxWords ||
      uses_.size() + instruction.operands.size() > loops::kMaxStorages || !has_nest(instruction) ||
      !hoist_.is_independent(instruction)) {
    return false;
  }
  if (!hoist_.on_cpu() && is_small_piece_of_a_result(instruction)) return false;
  // The interpreter could not fail half way.
  if (hoist_.on_cpu() && instruction.is(kernels::kPointwise) &&
      kernels::divides(instruction.attributes.as<kernels::PointwiseAttrs>().op)) {
    return false;
  }
  uint64_t checks = 0;
  for (const Operand& operand : instruction.operands) {
    const std::optional<uint64_t> stored = hoist_.checks_of(instruction, operand);
    if (!stored) return false;
    const Use* use = find_use(operand.storage);
    const bool is_result = use != nullptr && use->writer >= 0 && !replaces_all(operand);
    checks |= is_result ? candidates_[use->writer].checks : *stored;
  }
  if (cautious && checks != candidates_[0].checks) return false;
  words_ += words;
  link(instruction, checks);
  return true;
}

// Fusing it would save only a launch. And it may be the end of a cache that grows at each step, so
// that neither the region's plan nor its launch would ever come back.
bool RegionFinder::is_small_piece_of_a_result(const Instruction& instruction) const {
  const Operand& output = instruction.operands[0];
  if (output.access != vm::Access::kWrite || bytes_of(output) >= kSmallPieceBytes ||
      bytes_of(output) == output.storage->bytes) {
    return false;
  }
  const auto ends_or_replaces = [&](const Instruction& later) {
    return later.released == output.storage ||
           (later.is(kernels::kPointwise) && later.operands[0].storage == output.storage &&
            replaces_all(later.operands[0]));
  };
  return std::ranges::none_of(hoist_.rest(), ends_or_replaces);
}

void RegionFinder::link(const Instruction& instruction, uint64_t checks) {
  const int number = static_cast<int>(candidates_.size());
  Candidate& candidate = candidates_.emplace_back(Candidate{&instruction, checks, {}});
  Set linked = 0;
  for (size_t k = 0; k < instruction.operands.size(); ++k) {
    const Operand& operand = instruction.operands[k];
    uint8_t& slot = slot_for(operand.storage);
    if (slot == 0) {
      uses_.push_back({operand.storage});
      slot = static_cast<uint8_t>(uses_.size());
    }
    candidate.uses[k] = slot - 1;
    Use* use = &uses_[slot - 1];
    if (use->writer >= 0) linked |= Set{1} << use->writer;
    if (may_write(operand)) {
      linked |= std::exchange(use->readers, 0);
      use->writer = number;
      continue;
    }
    use->readers |= Set{1} << number;
    if (extent(operand.shape, operand.strides) < operand.numel()) continue;
    if (use->large_reader >= 0 && use->passed_over == hoist_.passed_over())
      linked |= Set{1} << use->large_reader;
    use->large_reader = number;
    use->passed_over = hoist_.passed_over();
  }
  Set group = Set{1} << number;
  std::erase_if(groups_, [&](Set other) {
    if ((other & linked) != 0) group |= other;
    return (other & linked) != 0;
  });
  groups_.insert((group & 1) != 0 ? groups_.begin() : groups_.end(), group);
}

void RegionFinder::describe_region(std::span<const Instruction> ahead) {
  region_.members.clear();
  region_.bytes.clear();
  storages_.clear();
  members_.clear();
  std::array<const vm::Storage*, loops::kMaxMembers> results;
  std::array<int, loops::kMaxMembers> numbers;
  size_t count = 0;
  region_.alive.reset();
  for (const Candidate& candidate : candidates_) {
    const Instruction& instruction = *candidate.instruction;
    if ((groups_[0] >> (&candidate - candidates_.data()) & 1) == 0) {
      hoist_.put_back(&instruction - ahead.data());
      continue;
    }
    members_.push_back(&candidate);
    loops::Member& member = region_.members.emplace_back(member_for(instruction));
    for (size_t k = 0; k < instruction.operands.size(); ++k) {
      int& number = uses_[candidate.uses[k]].number;
      if (number < 0) {
        number = static_cast<int>(storages_.size());
        region_.bytes.push_back(storages_.emplace_back(instruction.operands[k].storage)->bytes);
      }
      member.storages[k] = static_cast<uint8_t>(number);
    }
    if (region_.alive[member.storages[0]]) continue;
    region_.alive.set(member.storages[0]);
    numbers[count] = member.storages[0];
    results[count++] = storages_[member.storages[0]];
  }
  for (uint64_t dead = hoist_.find_dead(std::span(results).first(count)); dead != 0;
       dead &= dead - 1) {
    region_.alive.reset(numbers[std::countr_zero(dead)]);
  }
}

std::vector<Operand> RegionFinder::operands_of(const loops::Plan& plan) const {
  std::vector<Operand> operands;
  operands.reserve(plan.operands.size());
  loops::StorageSet listed;
  const auto add = [&](int number, DType dtype, vm::Access access) {
    vm::Storage* storage = storages_[number];
    // Its size need not be a multiple of the one element type that it is read as.
    if (storage->bytes % item_size(dtype) != 0) dtype = DType::kUInt8;
    const auto count = static_cast<int64_t>(storage->bytes / item_size(dtype));
    operands.push_back({storage, 0, {count}, {1}, dtype, access});
    listed.set(number);
  };
  for (const auto& [number, dtype, access] : plan.operands) add(number, dtype, access);
  // The results still depend on the checks of an input that no loop turns out to need.
  for (int number = 0; number < std::ssize(storages_); ++number) {
    if (!listed[number] && storages_[number]->data != nullptr &&
        storages_[number]->health.may_be_faulty()) {
      add(number, DType::kUInt8, vm::Access::kRead);
    }
  }
  return operands;
}

// A failed check spoils all that the fused instruction writes. A storage would have kept what an
// earlier member wrote only if that came from an earlier call.
bool RegionFinder::fails_as_its_members_would() const {
  uint64_t all = 0;
  for (const Candidate* member : members_) all |= member->checks;
  loops::StorageSet settled = ~region_.alive;
  for (size_t i = members_.size(); i-- > 0;) {
    const int storage = region_.members[i].storages[0];
    if (settled[storage]) continue;
    if (members_[i]->checks != all) return false;
    settled[storage] = storages_[storage]->created_in_call == members_[i]->instruction->origin.call;
  }
  return true;
}

}  // namespace oneflow::passes
