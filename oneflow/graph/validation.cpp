#include "oneflow/graph/validation.h"

#include <algorithm>
#include <vector>

#include "oneflow/vm/kernel.h"

namespace oneflow::graph {
namespace {

// Wide enough for any sum of twelve products of numbers up to kLargest.
__extension__ using Wide = unsigned __int128;
constexpr int64_t kLargest = int64_t{1} << 60;

bool is_empty(const wire::Operand& operand) {
  return std::ranges::find(operand.shape(), 0) != operand.shape().end();
}

bool is_well_formed(const wire::Operand& operand) {
  const auto in_range = [](int64_t value) { return value >= 0 && value <= kLargest; };
  return operand.dtype() < kDTypeCount &&
         operand.access() <= static_cast<uint32_t>(vm::Access::kReadWrite) &&
         operand.shape_size() <= kMaxDims && operand.shape_size() == operand.strides_size() &&
         in_range(operand.offset()) && std::ranges::all_of(operand.shape(), in_range) &&
         std::ranges::all_of(operand.strides(), in_range);
}

bool lies_inside(const wire::Operand& operand, const wire::Storage& storage) {
  Wide last = operand.offset();
  for (int axis = 0; axis < operand.shape_size(); ++axis)
    last += static_cast<Wide>(operand.shape(axis) - 1) * operand.strides(axis);
  return last < storage.size() / item_size(static_cast<DType>(operand.dtype()));
}

void check_ranks(const wire::Plan& plan, const wire::Step& step, int index) {
  const auto& ranks = step.ranks();
  const bool is_pair = step.kind() == wire::Step::SEND || step.kind() == wire::Step::RECEIVE;
  if (!is_pair && step.kind() != wire::Step::COLLECTIVE) return;
  const bool takes_part = is_pair
                              ? ranks.size() == 2 && ranks[0] != ranks[1] &&
                                    ranks[step.kind() == wire::Step::SEND ? 0 : 1] == plan.rank()
                              : std::ranges::find(ranks, plan.rank()) != ranks.end();
  OF_CHECK_AS(kValue, takes_part, "step ", index, " of the plan communicates, but rank ",
              plan.rank(), " has no part in it");
}

}  // namespace

void validate(const wire::Plan& plan) {
  std::vector<bool> has_value;
  for (const wire::Storage& storage : plan.storages()) {
    OF_CHECK_AS(kValue, wire::Storage::Kind_IsValid(storage.kind()), "storage ",
                has_value.size() + 1, " of the plan is of an unknown kind");
    has_value.push_back(storage.kind() != wire::Storage::TEMPORARY &&
                        storage.kind() != wire::Storage::KEPT);
  }
  for (int index = 0; index < plan.steps_size(); ++index) {
    const wire::Step& step = plan.steps(index);
    OF_CHECK_AS(kValue,
                wire::Step::Kind_IsValid(step.kind()) &&
                    step.call() < static_cast<uint32_t>(plan.calls_size()),
                "step ", index, " of the plan is of an unknown kind or call");
    check_ranks(plan, step, index);
    for (const wire::Operand& operand : step.operands()) {
      OF_CHECK_AS(kValue, operand.storage() <= has_value.size() && is_well_formed(operand), "step ",
                  index, " of the plan has a malformed operand");
      if (operand.storage() == 0 || is_empty(operand)) continue;
      const uint32_t id = operand.storage() - 1;
      OF_CHECK_AS(kValue, lies_inside(operand, plan.storages(id)), "step ", index,
                  " of the plan reaches past the end of storage ", id + 1);
      OF_CHECK_AS(kValue,
                  has_value[id] || operand.access() == static_cast<uint32_t>(vm::Access::kWrite),
                  "step ", index, " of the plan reads storage ", id + 1,
                  ", which no earlier step produces");
    }
    for (const wire::Operand& operand : step.operands()) {
      if (operand.storage() != 0 && !is_empty(operand)) has_value[operand.storage() - 1] = true;
    }
  }
}

}  // namespace oneflow::graph
