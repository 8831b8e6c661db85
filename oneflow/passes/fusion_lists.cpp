#include "oneflow/passes/fusion_lists.h"

#include <algorithm>

#include "oneflow/common/strides.h"
#include "oneflow/passes/fusion_layer_norm.h"
#include "oneflow/passes/fusion_regions.h"

namespace oneflow::passes {
namespace {

using vm::Instruction;
using vm::Operand;

// A larger tensor keeps the device busy for much longer than a launch takes.
constexpr int64_t kMostElements = int64_t{1} << 22;
// The results that move up take their memory early.
constexpr size_t kMostNewBytes = size_t{32} << 20;

bool is_small_and_dense(const Operand& operand) {
  return operand.numel() <= kMostElements && is_dense(operand.shape, operand.strides);
}

bool is_same_op(const Instruction& a, const Instruction& b) {
  return a.origin.op == b.origin.op && a.is(kernels::kPointwise) &&
         std::ranges::equal(a.attributes.words(), b.attributes.words());
}

bool lies_as_a_list_needs(const BoundProgram& bound) {
  const Operand& first = bound.operands[0];
  return is_small_and_dense(first) && std::ranges::all_of(bound.operands, [&](const Operand& own) {
           return kernels::is_repeated_in_list(own) ||
                  (is_aligned(own) && same_order(first.shape, own.strides, first.strides));
         });
}

}  // namespace

const Fusion* ListFinder::find(vm::Worker& worker, std::span<const Instruction> ahead,
                               const Hoist::Members& region) {
  if (!may_repeat(ahead, region)) return nullptr;
  hoist_.start(worker, ahead, region);
  if (!add_first()) return nullptr;
  gather(region);
  return hoist_.members() != region ? &fusion_ : nullptr;
}

bool ListFinder::updates_in_place() const {
  return std::ranges::any_of(fusion_.bound.operands, [](const Operand& operand) {
    return may_write(operand) && operand.storage->data != nullptr;
  });
}

// It is asked before most pointwise launches, and so has to say no quickly.
bool ListFinder::may_repeat(std::span<const Instruction> ahead, const Hoist::Members& region) {
  if (!ahead[0].is(kernels::kPointwise) || !is_small_and_dense(ahead[0].operands[0])) return false;
  const auto is_ready = [](const Operand& input) { return input.storage->data != nullptr; };
  bool repeats = false;
  for (size_t i = 1; i < ahead.size() && !repeats; ++i) {
    if (ahead[i].released != nullptr) continue;
    if (is_barrier(ahead[i])) return false;
    repeats = !region[i] && is_same_op(ahead[i], ahead[0]) &&
              std::all_of(ahead[i].operands.begin() + 1, ahead[i].operands.end(), is_ready);
  }
  model_.clear();
  for (size_t i = 0; repeats && i < ahead.size(); ++i) {
    if (!region[i]) continue;
    if (!ahead[i].is(kernels::kPointwise)) return false;
    model_.push_back(&ahead[i]);
  }
  return repeats;
}

bool ListFinder::add_first() {
  chain_.start(model_[0]->operands[0], {});
  for (const Instruction* member : model_) {
    if (!chain_.add(*member, hoist_)) return false;
    for (const Operand& operand : member->operands) hoist_.protect(operand);
  }
  fusion_.kernel = &kernels::kFusedLists;
  checks_ = chain_.checks();
  new_bytes_ = 0;
  return chain_.finish(hoist_, fusion_.bound) && lies_as_a_list_needs(fusion_.bound);
}

void ListFinder::gather(const Hoist::Members& region) {
  repeat_.clear();
  Hoist::Members whole = region;
  while (const Instruction* next = hoist_.next()) {
    if (region[hoist_.position()] || !is_same_op(*next, *model_[repeat_.size()]) ||
        !hoist_.is_independent(*next)) {
      continue;
    }
    if (repeat_.empty()) {
      if (!is_small_and_dense(next->operands[0])) continue;
      chain_.start(next->operands[0], {});
    }
    if (!chain_.add(*next, hoist_)) continue;
    hoist_.take();
    repeat_.push_back(next);
    if (repeat_.size() < model_.size()) continue;
    const bool is_added = add_repeat();
    for (const Instruction* member : repeat_) {
      for (const Operand& operand : member->operands) hoist_.protect(operand);
    }
    repeat_.clear();
    if (is_added) whole = hoist_.members();
    hoist_.keep_only(whole);
  }
  hoist_.keep_only(whole);
}

// Such a result gains more by staying out of memory.
bool ListFinder::feeds_a_region(const Operand& result) const {
  constexpr size_t kSmallestBytes = size_t{1} << 20;
  int passed = 0;
  for (const Instruction& later : hoist_.rest().subspan(1)) {
    if (result.storage->bytes < kSmallestBytes || is_barrier(later)) break;
    if (later.released != nullptr || later.is(vm::kAbsorbed)) continue;
    if (std::ranges::count(later.operands, result.storage, &Operand::storage) != 0)
      return has_nest(later) || is_layer_norm(later);
    if (++passed > kMostPassedOver) break;
  }
  return false;
}

bool ListFinder::add_repeat() {
  BoundProgram& all = fusion_.bound;
  if (chain_.checks() != checks_ || !chain_.finish(hoist_, bound_) ||
      bound_.program != all.program || !lies_as_a_list_needs(bound_) ||
      !std::ranges::equal(bound_.operands, std::span(all.operands).first(bound_.operands.size()),
                          {}, kernels::is_repeated_in_list, kernels::is_repeated_in_list)) {
    return false;
  }
  size_t bytes = new_bytes_;
  for (const Operand& operand : bound_.operands) {
    if (operand.storage->data != nullptr) continue;
    if (feeds_a_region(operand)) return false;
    bytes += operand.storage->bytes;
  }
  if (bytes > kMostNewBytes) return false;
  new_bytes_ = bytes;
  all.operands.insert(all.operands.end(), bound_.operands.begin(), bound_.operands.end());
  all.unwritten += bound_.unwritten;
  return true;
}

}  // namespace oneflow::passes
