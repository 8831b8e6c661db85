#include "oneflow/tensor/node.h"

#include <atomic>
#include <utility>

#include "oneflow/common/chains.h"
#include "oneflow/common/error.h"
#include "oneflow/tensor/inference.h"
#include "oneflow/tensor/recomputation.h"
#include "oneflow/tensor/tracer.h"

namespace oneflow {
namespace {

struct Modes {
  bool grad = true;
  bool inference = false;
};
thread_local Modes modes;
std::atomic<uint64_t> node_count = 0;

}  // namespace

bool grad_enabled() { return modes.grad && !modes.inference; }

bool set_grad_enabled(bool enabled) { return std::exchange(modes.grad, enabled); }

bool inference_enabled() { return modes.inference; }

bool set_inference_enabled(bool enabled) { return std::exchange(modes.inference, enabled); }

bool Backward::wants_float32(size_t input) const {
  return wants(input) && node_->inputs[input].node->takes_float32();
}

Tensor Backward::saved(size_t index) const {
  OF_CHECK(!node_->saved_freed,
           "trying to backward through the graph a second time, but its saved tensors have been "
           "freed. Pass retain_graph=True to the first backward() or grad()");
  const SavedTensor& kept = node_->saved[index];
  const std::optional<SavedTensor> recomputed = recompute(kept);
  const SavedTensor& entry = recomputed ? *recomputed : kept;
  const auto with_history = [&](TensorData data) {
    Tensor tensor(std::move(data));
    tensor->grad_fn = entry.is_output ? node_ : entry.history.node;
    tensor->output_slot = entry.history.slot;
    return tensor;
  };
  if (entry.data.storage == nullptr)
    return entry.unpack != nullptr ? with_history((*entry.unpack)()) : Tensor();
  if (Tracer* tracer = current_tracer()) tracer->on_mention(entry.data.storage);
  OF_CHECK(
      *entry.data.version == entry.version, "a ", entry.data.dtype, entry.data.shape,
      " tensor that is needed for the gradient has been modified by an inplace operation: it is "
      "at version ",
      *entry.data.version, " but was saved at version ", entry.version,
      ". Change a clone of it, or use the out-of-place op");
  const Tensor& leaf = entry.leaf;
  const bool only_keeps_shard = leaf.defined() && leaf->global != nullptr && !leaf->requires_grad;
  if (leaf.defined() && !only_keeps_shard) {
    // Gradient kernels trust the shapes that the forward op checked.
    OF_CHECK(leaf.shape() == entry.data.shape && leaf.dtype() == entry.data.dtype &&
                 leaf.device() == entry.data.device,
             "a ", entry.data.dtype, entry.data.shape, " tensor on ", entry.data.device,
             " is needed for the gradient, but its data has been replaced by a ", leaf.dtype(),
             leaf.shape(), " one on ", leaf.device(), ". Run the forward pass again");
    return leaf;
  }
  Tensor tensor = with_history(entry.data);
  if (only_keeps_shard) tensor->global = leaf->global;
  return tensor;
}

Node::Node(const char* node_name)
    : name(node_name), sequence(node_count.fetch_add(1, std::memory_order_relaxed) + 1) {}

Node::~Node() {
  // They hold the same nodes as the inputs do.
  saved.clear();
  for (Edge& edge : inputs) drop_link(std::move(edge.node));
}

NodeHooks& Node::edit_hooks() {
  if (hooks == nullptr) hooks = std::make_unique<NodeHooks>();
  return *hooks;
}

}  // namespace oneflow
