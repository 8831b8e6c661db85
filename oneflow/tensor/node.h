#pragma once

// The autograd graph. ops/recording.h builds it, and autograd/engine.h walks it.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "oneflow/tensor/tensor.h"

namespace oneflow {

bool grad_enabled();

// Sets this thread's grad mode, and returns the one before.
bool set_grad_enabled(bool enabled);

class GradMode {
 public:
  explicit GradMode(bool enabled) : previous_(set_grad_enabled(enabled)) {}
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;
  ~GradMode() { set_grad_enabled(previous_); }

 private:
  bool previous_;
};

// Where a gradient goes: one output of a node. It has no node if the gradient is not wanted.
struct Edge {
  std::shared_ptr<Node> node;
  uint32_t slot = 0;
};

// A tensor kept for the backward pass. It holds the elements and the history apart, so that a later
// in-place op on the original cannot make a cycle.
struct SavedTensor {
  TensorData data;  // without a storage if nothing was saved
  uint32_t version = 0;
  Edge history;            // has no node for the saving node's own output
  bool is_output = false;  // and then history.slot says which
  Tensor leaf;
  // If a hook has packed the elements, this gives them back, and `data` has no storage.
  std::shared_ptr<const std::function<TensorData()>> unpack = {};
};

// What a node's backward function works with.
class Backward {
 public:
  Backward(const std::shared_ptr<Node>& node, TensorList& output_grads,
           const std::vector<bool>& wanted)
      : grads(output_grads), results(wanted.size()), node_(node), wanted_(wanted) {}

  // The gradient of the only output.
  const Tensor& grad() const { return grads[0]; }
  // Throws if it has been freed or changed in place.
  Tensor saved(size_t index) const;
  bool wants(size_t input) const { return wanted_[input]; }
  // Whether an input of 16 bits may get its gradient in float32, and saves a cast by that.
  bool wants_float32(size_t input) const;
  const Node& node() const { return *node_; }

  // One per output; undefined where none arrived.
  TensorList& grads;
  // One per input. The engine sums a broadcast gradient to the input's shape and casts it.
  TensorList results;

 private:
  const std::shared_ptr<Node>& node_;
  const std::vector<bool>& wanted_;
};

// A user's callback. It may replace the tensors in `values`. Removing it empties `call`.
struct Hook {
  std::function<void(TensorList& values, const TensorList& context)> call;
  uint32_t slot = 0;
};
using Hooks = std::vector<std::shared_ptr<Hook>>;

struct NodeHooks {
  Hooks on_tensor;  // values: the gradient of output `slot`
  Hooks before;     // values: the outputs' gradients
  Hooks after;      // values: the inputs' gradients; context: the outputs'
  std::vector<std::weak_ptr<TensorImpl>> retainers;
};

struct LeafState {
  std::weak_ptr<Node> accumulator;
  Hooks on_grad;           // values: the gradient
  Hooks after_accumulate;  // values: the leaf
};

struct Node {
  struct Output {
    Dims shape;
    DType dtype{};
    Device device;
    bool is_tensor = true;  // an autograd.Function may return other values too
  };

  explicit Node(const char* node_name);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  NodeHooks& edit_hooks();
  bool takes_float32() const { return widens && hooks == nullptr && !grad_enabled(); }

  const char* name;
  uint64_t sequence;  // later nodes have higher ones
  std::vector<Edge> inputs;
  std::vector<Output> outputs;
  std::vector<SavedTensor> saved;
  bool saved_freed = false;
  std::function<void(Backward&)> backward;
  // Whether `backward` is called even if no gradient has arrived.
  bool always_runs = false;
  // Whether it only casts its gradient to float32, and so takes one that is float32 already.
  bool widens = false;
  // A node with a leaf adds its gradient to the leaf's `grad`, and has no `backward`.
  Tensor leaf;
  std::unique_ptr<NodeHooks> hooks;
};

}  // namespace oneflow
