#pragma once

// Note: SBP rules.
//
// A rule offers the signatures under which an op can run on shards along one mesh axis:
//
//   site.offer(kPartialSum, {{"input", Sbp::split(1)}, {"other", Sbp::split(0)}});
//
// Inputs that an offer leaves out are broadcast. An offer that is all broadcast comes first in any
// case, so an op without a rule is right, if slow. inference.h picks one offer for each axis.

#include <functional>
#include <initializer_list>
#include <optional>

#include "oneflow/parallel/call.h"
#include "oneflow/parallel/sharded.h"

namespace oneflow::parallel {

struct Offer {
  std::vector<Sbp> inputs;  // of each global operand
  Sbp output;               // of all the results
};

// A call on global tensors whose arguments have been checked.
struct Site : Call {
  using Choice = std::pair<std::string_view, Sbp>;

  // A choice for an argument that is not a tensor has no effect, but for a partial sum, which a
  // number cannot be: that drops the offer.
  void offer(Sbp output, std::initializer_list<Choice> inputs);
  // `choose` is asked for each tensor.
  void offer(Sbp output, const std::function<Sbp(Operand, const Tensor&)>& choose);
  const Dims& output() const { return outputs[0].shape; }

  const std::vector<Description>& outputs;
  std::vector<Offer> offers;
};

// The SBP of an input that is broadcast to `output`, when dimension `dim` of that is split.
Sbp aligned(const Tensor& input, const Dims& output, int dim);

// A call whose global arguments have been replaced by their shards.
struct ShardCall : Call {
  // What an argument was, as it has been boxed, and which part of it this rank holds.
  const Description& whole(std::string_view name) const;
  Region region(std::string_view name) const;
  Dims output_shape() const;

  const Sharding& sharding;
  const std::vector<Operand>& operands;
  int index;  // of this rank in the placement
};

// Any function may be null.
struct Rule {
  void (*list)(Site&) = nullptr;
  // Runs on the shards in place of the op.
  Value (*run)(const ShardCall&) = nullptr;
  // Has the last word on the offers that are combined over the axes.
  bool (*accepts)(const Sharding&) = nullptr;
  // Makes the whole call in another way, before anything is inferred; or declines.
  std::optional<Value> (*replace)(const Call&) = nullptr;
  // The parameters that the op changes in place without returning them.
  std::vector<std::string_view> (*updates)(const Call&) = nullptr;
  // The op reads no more than the logical description, and so runs on the global tensors as it is.
  bool describes = false;
};

// Declared at namespace scope. A row has the names or families that share a rule, separated by
// spaces.
struct RuleTable {
  RuleTable(std::initializer_list<std::pair<std::string_view, Rule>> rows);
};

bool has_rule(const std::string& name);
// Never null. Pointwise ops, and operators without a rule of their own, have that of "pointwise".
const Rule* find_rule(const std::string& family, bool is_operator);

// For `accepts`, where the local op cannot take an empty input.
bool inputs_have_elements(const Sharding& sharding);

}  // namespace oneflow::parallel
