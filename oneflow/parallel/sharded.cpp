#include "oneflow/parallel/sharded.h"

#include <algorithm>

#include "oneflow/autograd/engine.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/recording.h"
#include "oneflow/parallel/boxing.h"
#include "oneflow/parallel/observer.h"
#include "oneflow/parallel/world.h"
#include "oneflow/tensor/tracer.h"

namespace oneflow::parallel {
namespace {

Sbp dual(Sbp sbp) {
  if (sbp.is_split()) return sbp;
  return sbp.is_partial() ? kBroadcast : kPartialSum;
}

Tensor zero_shard(const Description& description, int index) {
  return ops::full(region_of(description.shape, description.spread, index).shape, 0,
                   description.dtype, own_device(description.spread.placement.type()));
}

// A handle of its own to the boxed shard. It opens a port if the input needs a gradient.
Tensor enter(const Tensor& input, const Spread& spread, Edge& port) {
  Tensor boxed = box(input->global->shard, describe(input), spread);
  if (!boxed.defined()) return boxed;
  Tensor shard(boxed.data());
  if (ops::needs_grad(input)) port = open_port(shard);
  return shard;
}

Edge end_of(const Tensor& shard) { return shard.defined() ? ops::gradient_edge(shard) : Edge{}; }

struct ShardedBackward {
  void operator()(Backward& step) const;
  // The descriptions of the gradients of the outputs and then of the inputs.
  std::vector<Description> describe_gradients(const Backward& step) const;
  void record_again(Backward& step, const std::vector<Description>& gradients,
                    const std::vector<Edge>& grad_ports, const TensorList& shards) const;

  std::shared_ptr<const Sharding> sharding;
  std::vector<Edge> ports;
  std::vector<Edge> ends;
  // A gradient's own graph runs through that of its op, which still needs what it saved.
  bool borrows_graph = false;
  // While a step is traced, the inputs' shards. All ranks mention them, whichever saved them.
  std::vector<std::weak_ptr<vm::Storage>> traced = {};
};

std::vector<Description> ShardedBackward::describe_gradients(const Backward& step) const {
  std::vector<Description> gradients = sharding->outputs;
  gradients.insert(gradients.end(), sharding->inputs.begin(), sharding->inputs.end());
  // The sum of a partial gradient is put off unless that would leave more to sum.
  int64_t growth = 0;
  for (size_t i = 0; i < sharding->inputs.size(); ++i)
    growth += step.wants(i) ? sharding->inputs[i].shape.product() : 0;
  for (const Description& output : sharding->outputs) growth -= output.shape.product();

  const Placement placement = gradients[0].spread.placement;
  for (int axis = 0; axis < placement.axes(); ++axis) {
    const bool replicated = std::ranges::all_of(
        gradients, [&](const Description& each) { return each.spread.sbp[axis].is_broadcast(); });
    const auto is_partial = [&](const Tensor& grad) {
      return grad.defined() && spread_of(grad).placement == placement &&
             spread_of(grad).sbp[axis].is_partial();
    };
    if (replicated && (growth > 0 || std::ranges::none_of(step.grads, is_partial))) continue;
    for (Description& each : gradients) each.spread.sbp[axis] = dual(each.spread.sbp[axis]);
  }
  return gradients;
}

void ShardedBackward::operator()(Backward& step) const {
  for (const Tensor& grad : step.grads) {
    OF_CHECK(!grad.defined() || is_global(grad),
             "the gradient of a global tensor must be global, but it is local");
  }
  if (Tracer* tracer = current_tracer()) {
    for (const auto& storage : traced) tracer->on_mention(storage.lock());
  }
  const std::vector<Description> gradients = describe_gradients(step);
  const size_t outputs = sharding->outputs.size();
  const int index = own_index(gradients[0].spread.placement);

  std::vector<Edge> grad_ports(outputs);
  std::vector<Edge> starts;
  TensorList seeds;
  for (size_t i = 0; i < outputs; ++i) {
    if (!step.grads[i].defined()) continue;
    Tensor seed = enter(step.grads[i], gradients[i].spread, grad_ports[i]);
    if (ends[i].node == nullptr) continue;
    starts.push_back(ends[i]);
    seeds.push_back(std::move(seed));
  }
  std::vector<Edge> wanted = ports;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!step.wants(i)) wanted[i] = {};
  }
  TensorList shards = autograd::grad_between(starts, std::move(seeds), wanted, borrows_graph);

  for (size_t i = 0; i < shards.size(); ++i) {
    if (!step.wants(i)) continue;
    // Every rank must go on alike, so a gradient that this one lacks is zero.
    if (index >= 0 && !shards[i].defined()) shards[i] = zero_shard(gradients[outputs + i], index);
    step.results[i] = make_global(shards[i], gradients[outputs + i]);
  }
  if (grad_enabled()) record_again(step, gradients, grad_ports, shards);
  if (is_observed()) {
    const std::span all(gradients);
    report({false, concat(sharding->name, ".backward"), all.first(outputs), all.subspan(outputs)});
  }
}

// The backward pass was itself an op on shards: of the gradients, and of the op's inputs.
void ShardedBackward::record_again(Backward& step, const std::vector<Description>& gradients,
                                   const std::vector<Edge>& grad_ports,
                                   const TensorList& shards) const {
  const auto middle = gradients.begin() + static_cast<std::ptrdiff_t>(grad_ports.size());
  Sharding second{sharding->name,
                  sharding->node_name,
                  {gradients.begin(), middle},
                  {middle, gradients.end()},
                  {}};
  second.inputs.insert(second.inputs.end(), sharding->inputs.begin(), sharding->inputs.end());
  ShardedBackward backward{std::make_shared<Sharding>(std::move(second)), grad_ports, {}, true};
  backward.ports.insert(backward.ports.end(), ports.begin(), ports.end());
  for (const Tensor& shard : shards) backward.ends.push_back(end_of(shard));
  const std::shared_ptr<Node> node =
      ops::record(sharding->node_name, step.grads, step.results, {}, std::move(backward));
  node->inputs.insert(node->inputs.end(), step.node().inputs.begin(), step.node().inputs.end());
}

// Whether a change to the result will be boxed and copied into `first`, the first input. Its boxed
// shard must then have other memory, or the copy would spoil what the change has saved for
// autograd.
bool writes_back(const Sharding& sharding, const Tensor& first) {
  return (sharding.in_place || std::ranges::any_of(sharding.memory, &Sharding::Memory::is_view)) &&
         !same_shards(sharding.inputs[0].spread, spread_of(first));
}

// Checks a shard, and gives one that is not a view memory of its own, in the logical order.
Tensor settle(const Tensor& shard, const Description& output, const Sharding::Memory& memory,
              const TensorList& inputs, int index) {
  const Dims shape = region_of(output.shape, output.spread, index).shape;
  if (!shard.defined()) {
    OF_ASSERT(shape.product() == 0);
    return zero_shard(output, index);
  }
  OF_CHECK(shard.shape() == shape && shard.dtype() == output.dtype,
           "internal error: expected a shard of ", output.dtype, shape, ", but got one of ",
           shard.dtype(), shard.shape());
  if (memory.is_view) return shard;
  const Dims strides = is_contiguous(output.shape, memory.strides)
                           ? contiguous_strides(shape)
                           : dense_strides_like(shape, memory.strides);
  const auto shares = [&](const Tensor& input) { return input.shares_storage(shard); };
  return same_order(shape, shard.strides(), strides) && std::ranges::none_of(inputs, shares)
             ? shard
             : ops::clone_with_strides(shard, strides);
}

}  // namespace

TensorList run_on_shards(const std::shared_ptr<const Sharding>& sharding, const TensorList& inputs,
                         const ShardFunction& compute) {
  const size_t count = sharding->outputs.size();
  const int index = own_index(sharding->inputs[0].spread.placement);
  const bool tracked = ops::any_needs_grad(inputs);
  std::vector<Edge> ports(inputs.size());
  TensorList shards;
  shards.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    shards.push_back(enter(inputs[i], sharding->inputs[i].spread, ports[i]));
  if (index >= 0 && writes_back(*sharding, inputs[0]) &&
      shards[0].shares_storage(inputs[0]->global->shard))
    shards[0] = ops::clone(shards[0]);

  TensorList results = index >= 0 ? compute(shards) : TensorList();
  results.resize(count);
  TensorList outputs(count);
  TensorList differentiable(count);
  for (size_t i = 0; i < count; ++i) {
    const Description& output = sharding->outputs[i];
    const Sharding::Memory memory = sharding->memory.empty()
                                        ? Sharding::Memory{contiguous_strides(output.shape)}
                                        : sharding->memory[i];
    if (sharding->in_place) {
      // The op has written to a boxed copy if the target did not fit the signature.
      if (!same_shards(output.spread, spread_of(inputs[0]))) {
        const GradMode no_grad(false);
        const Tensor changed = results[i].defined() ? results[i] : shards[0];
        const Tensor back = box(changed, output, spread_of(inputs[0]));
        if (back.defined()) ops::copy_(inputs[0]->global->shard, back);
      }
      outputs[i] = inputs[0];
    } else {
      if (index >= 0) results[i] = settle(results[i], output, memory, shards, index);
      outputs[i] = make_global(results[i], output, memory.strides, memory.offset);
    }
    if (memory.differentiable && is_floating(output.dtype)) differentiable[i] = outputs[i];
  }

  if (tracked && std::ranges::any_of(differentiable, &Tensor::defined)) {
    ShardedBackward backward{sharding, std::move(ports), {}};
    for (const Tensor& result : results) backward.ends.push_back(end_of(result));
    for (size_t i = 0; current_tracer() != nullptr && index >= 0 && i < inputs.size(); ++i) {
      const Tensor& shard = inputs[i]->global->shard;
      if (shard.defined()) backward.traced.push_back(shard.data().storage);
    }
    ops::record(sharding->node_name, inputs, differentiable, {}, std::move(backward));
  }
  if (is_observed()) report({false, sharding->name, sharding->inputs, sharding->outputs});
  return outputs;
}

Tensor run_on_shards(const char* name, const TensorList& inputs, const std::vector<NdSbp>& sbps,
                     const Description& output, const std::function<Tensor(TensorList&)>& compute) {
  auto sharding = std::make_shared<Sharding>(Sharding{name, "ShardBackward", {}, {output}, {}});
  for (size_t i = 0; i < inputs.size(); ++i) {
    sharding->inputs.push_back(
        {inputs[i].shape(), inputs[i].dtype(), {output.spread.placement, sbps[i]}});
  }
  return run_on_shards(sharding, inputs,
                       [&](TensorList& shards) { return TensorList{compute(shards)}; })[0];
}

Edge open_port(const Tensor& tensor) {
  auto port = std::make_shared<Node>("Port");
  port->outputs = {{tensor.shape(), tensor.dtype(), tensor.device()}};
  tensor->grad_fn = port;
  return {std::move(port), 0};
}

const std::vector<Edge>* local_graph_of(const Node& node) {
  const auto* backward = node.backward.target<ShardedBackward>();
  return backward != nullptr ? &backward->ends : nullptr;
}

}  // namespace oneflow::parallel
