#include "oneflow/parallel/rules/rule.h"

#include <map>

#include "oneflow/kernels/pointwise.h"

namespace oneflow::parallel {
namespace {

std::map<std::string, Rule, std::less<>>& rules() {
  static auto& table = *new std::map<std::string, Rule, std::less<>>();
  return table;
}

}  // namespace

void Site::offer(Sbp output, std::initializer_list<Choice> inputs) {
  for (const auto& [name, sbp] : inputs) {
    if (sbp.is_partial() && get<Scalar>(name) != nullptr) return;
  }
  offer(output, [&](Operand operand, const Tensor& /*tensor*/) {
    const auto* choice =
        std::ranges::find(inputs, op.parameters[operand.parameter], &Choice::first);
    return choice != inputs.end() ? choice->second : kBroadcast;
  });
}

void Site::offer(Sbp output, const std::function<Sbp(Operand, const Tensor&)>& choose) {
  const DType result = outputs[0].dtype;
  bool possible = !output.is_partial() || result != DType::kBool;
  Offer made{{}, output};
  for_each_tensor([&](Operand operand, const Tensor& tensor) {
    const Sbp sbp = choose(operand, tensor);
    // The terms of a sum may be cast only if that neither wraps nor truncates them otherwise.
    const bool adds_up =
        tensor.dtype() == result || (is_floating(tensor.dtype()) && is_floating(result));
    possible = possible && (is_global(tensor) || sbp.is_broadcast()) && sbp.dim < tensor.rank() &&
               (!sbp.is_partial() || adds_up);
    if (is_global(tensor)) made.inputs.push_back(sbp);
  });
  if (possible) offers.push_back(std::move(made));
}

Sbp aligned(const Tensor& input, const Dims& output, int dim) {
  if (!input.defined()) return kBroadcast;
  const int own = dim - (output.size() - input.rank());
  return own >= 0 && input.shape()[own] == output[dim] ? Sbp::split(own) : kBroadcast;
}

const Description& ShardCall::whole(std::string_view name) const {
  const auto found = std::ranges::find(operands, find(name), &Operand::parameter);
  OF_ASSERT(found != operands.end());
  return sharding.inputs[found - operands.begin()];
}

Region ShardCall::region(std::string_view name) const {
  return region_of(whole(name).shape, whole(name).spread, index);
}

Dims ShardCall::output_shape() const {
  return region_of(sharding.outputs[0].shape, sharding.outputs[0].spread, index).shape;
}

RuleTable::RuleTable(std::initializer_list<std::pair<std::string_view, Rule>> rows) {
  for (auto [names, rule] : rows) {
    while (!names.empty()) {
      const size_t end = std::min(names.find(' '), names.size());
      rules().emplace(names.substr(0, end), rule);
      names.remove_prefix(std::min(end + 1, names.size()));
    }
  }
}

bool has_rule(const std::string& name) { return rules().contains(name); }

const Rule* find_rule(const std::string& family, bool is_operator) {
  static const Rule none;
  if (const auto found = rules().find(family); found != rules().end()) return &found->second;
  const auto is_named = [&](const kernels::PointwiseInfo& info) { return family == info.name; };
  return is_operator || std::ranges::any_of(kernels::kPointwiseTable, is_named)
             ? &rules().at("pointwise")
             : &none;
}

bool inputs_have_elements(const Sharding& sharding) {
  return std::ranges::none_of(sharding.inputs, [](const Description& input) {
    return input.shape.product() != 0 && has_empty_shards(input.shape, input.spread);
  });
}

}  // namespace oneflow::parallel
