#include "oneflow/autograd/engine.h"

#include <algorithm>
#include <limits>
#include <memory_resource>
#include <queue>
#include <string_view>
#include <unordered_map>

#include "oneflow/autograd/global_gradients.h"
#include "oneflow/autograd/poisoned_gradients.h"
#include "oneflow/common/meta_device.h"
#include "oneflow/ops/complex.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/sparse.h"
#include "oneflow/ops/view.h"
#include "oneflow/tensor/dispatch.h"
#include "oneflow/tensor/inference.h"
#include "oneflow/vm/errors/origin.h"
#include "oneflow/vm/profiling/profiler.h"
#include "oneflow/vm/runtime.h"

namespace oneflow::autograd {
namespace {

using ops::operator+;

Device device_of(const Tensor& tensor) {
  return tensor->global != nullptr ? global_gradients->device(tensor) : tensor.device();
}

void run_hooks(const Hooks& hooks, TensorList& values, const TensorList& context = {}) {
  // A hook may add or remove hooks, even itself.
  const auto run = [&](const Hook& hook) {
    if (const auto call = hook.call) call(values, context);
  };
  if (hooks.size() == 1) return run(*hooks[0]);
  for (const std::shared_ptr<Hook>& hook : Hooks(hooks)) run(*hook);
}

// Runs hooks that each see one gradient, and may replace it with a like one.
void run_tensor_hooks(const Hooks& hooks, TensorList& grads) {
  for (const std::shared_ptr<Hook>& hook : Hooks(hooks)) {
    Tensor& grad = grads[hook->slot];
    const auto call = hook->call;
    if (!call || !grad.defined()) continue;
    // The hook may also change its argument in place.
    const Node::Output was{grad.shape(), grad.dtype(), grad.device()};
    TensorList values{grad};
    call(values, {});
    const Tensor& given = values[0];
    OF_CHECK(
        given.shape() == was.shape && given.dtype() == was.dtype && given.device() == was.device,
        "a hook was given a ", was.dtype, was.shape, " gradient on ", was.device,
        " but returned a ", given.dtype(), given.shape(), " one on ", given.device());
    grad = given;
  }
}

Tensor summed_to(const Tensor& grad, Dims shape, bool in_float32) {
  if (in_float32) return ops::sum_to_size(grad, shape, DType::kFloat32);
  if (!is_complex(grad.dtype())) return ops::sum_to_size(grad, shape);
  shape.push_back(2);
  return ops::from_pairs(ops::sum_to_size(ops::view_as_real(grad), shape));
}

// Sums and casts a gradient to match the tensor that it is for.
Tensor conform(Tensor grad, const Edge& edge) {
  const Node& node = *edge.node;
  // A leaf's data may have been replaced since the node was made.
  Node::Output wanted = node.leaf.defined()
                            ? Node::Output{node.leaf.shape(), node.leaf.dtype(), node.leaf.device()}
                            : node.outputs[edge.slot];
  if (is_sparse(grad)) [[unlikely]] {
    grad = grad.shape() == wanted.shape
               ? ops::invoke_sparse("to", {grad, wanted.device, wanted.dtype})
               : ops::invoke_sparse("to_dense", {grad});
  }
  if (grad.shape() != wanted.shape) {
    const int lead = grad.rank() - wanted.shape.size();
    bool broadcasts = lead >= 0;
    for (int axis = 0; broadcasts && axis < wanted.shape.size(); ++axis) {
      broadcasts = wanted.shape[axis] == 1 || wanted.shape[axis] == grad.shape()[lead + axis];
    }
    OF_CHECK(broadcasts, "returned an invalid gradient: its shape is ", grad.shape(),
             ", but the input's is ", wanted.shape);
    if (grad->global == nullptr) grad = summed_to(grad, wanted.shape, node.takes_float32());
  }
  if (grad.dtype() == DType::kFloat32 && node.takes_float32()) wanted.dtype = DType::kFloat32;
  if (grad->global != nullptr) [[unlikely]] {
    OF_CHECK(wanted.device == kMetaDevice,
             "the gradient of a local tensor must be local, but it is global");
    return global_gradients->conform(grad, wanted.shape, wanted.dtype);
  }
  grad = ops::to_dtype(grad, wanted.dtype);
  return grad.device() == wanted.device ? grad : ops::to_device(grad, wanted.device);
}

bool can_overwrite(const Tensor& grad) {
  return !grad_enabled() && grad.is_sole_owner() && grad.is_dense();
}

void add_to(Tensor& total, const Tensor& grad) {
  if (!total.defined()) {
    total = grad;
  } else if (total->global != nullptr || grad->global != nullptr) [[unlikely]] {
    total = global_gradients->add(total, grad);
  } else if (is_sparse(total) || is_sparse(grad)) [[unlikely]] {
    total = ops::invoke_sparse(can_overwrite(total) && !is_sparse(total) ? "add_" : "add",
                               {total, grad});
  } else if (can_overwrite(total)) {
    ops::add_(total, grad);
  } else {
    total = can_overwrite(grad) ? ops::add_(grad, total) : total + grad;
  }
}

// A new `grad` has the tensor's strides, and is the incoming gradient itself if nobody else has
// that.
Tensor first_grad(const Tensor& tensor, const Tensor& grad) {
  const Dims strides = tensor.is_dense() ? tensor.strides() : contiguous_strides(tensor.shape());
  return can_overwrite(grad) && same_order(grad.shape(), grad.strides(), strides)
             ? alias(grad, grad.shape(), strides, grad.data().offset)
             : ops::clone_with_strides(grad, strides);
}

// A sparse `grad` stays so until a dense gradient is added to it.
void accumulate_sparse(const Tensor& tensor, const Tensor& grad, bool in_place) {
  while (true) {
    const Tensor before = tensor->grad;
    if (before.defined() && in_place && !is_sparse(before)) {
      ops::invoke_sparse("add_", {before, grad});
      return;
    }
    Tensor total = before.defined() ? ops::invoke_sparse("add", {before, grad})
                                    : ops::invoke_sparse("clone", {grad});
    if (tensor->grad.is_same(before)) {
      tensor->grad = std::move(total);
      return;
    }
  }
}

// An autograd.Function takes a sparse gradient as it is, and a copy hands it on.
bool takes_sparse_gradients(const Node& node) {
  const std::string_view name = node.name;
  return node.always_runs || name == "ToCopyBackward" || name == "CloneBackward";
}

// Another thread's pass may run during any op. If it sets `grad` meanwhile, this starts again.
void accumulate_into(const Tensor& tensor, const Tensor& grad, bool in_place) {
  if (tensor->global != nullptr || grad->global != nullptr) [[unlikely]]
    return global_gradients->accumulate(tensor, grad, in_place);
  while (true) {
    const Tensor before = tensor->grad;
    if (is_sparse(before) || is_sparse(grad)) [[unlikely]]
      return accumulate_sparse(tensor, grad, in_place);
    if (before.defined() && in_place) {
      ops::add_(before, grad);
      return;
    }
    Tensor total = before.defined() ? before + grad : first_grad(tensor, grad);
    if (tensor->grad.is_same(before)) {
      tensor->grad = std::move(total);
      drop_grad_if_poisoned(tensor);
      return;
    }
  }
}

class Pass {
 public:
  Pass(const TensorList& inputs, bool accumulates, PassOptions options)
      : inputs_(inputs), accumulates_(accumulates), options_(options), captured_(inputs.size()) {}

  TensorList run(const TensorList& roots, const TensorList& seeds);
  TensorList run_between(const std::vector<Edge>& starts, TensorList seeds,
                         const std::vector<Edge>& ends);

 private:
  struct Task {
    std::shared_ptr<Node> node;
    Task** next = nullptr;  // for each of the node's inputs; null where that has no node
    TensorList grads;       // empty until the first edge delivers
    int waiting_for = 0;    // edges that have yet to deliver
    bool runs = true;       // whether its own backward is needed
    bool needed = true;     // whether its gradients are
  };
  struct RunsLater {
    static uint64_t priority(const Task* task) {
      return task->node->leaf.defined() ? std::numeric_limits<uint64_t>::max()
                                        : task->node->sequence;
    }
    bool operator()(const Task* a, const Task* b) const { return priority(a) < priority(b); }
  };

  // The tasks that a walk is inside, each with the number of its inputs that have been followed.
  using Path = std::vector<std::pair<Task*, size_t>>;

  static bool is_needed(const Task* task) { return task != nullptr && task->needed; }
  static Tensor seed_for(const Tensor& root, const Tensor& seed);
  TensorList propagate(const std::vector<Edge>& starts, TensorList seeds);
  Task* reach(const Edge& edge, Path& path);
  void discover(const std::vector<Edge>& starts);
  void decide_need(Task& task);
  void deliver(Task* task, const Edge& edge, Tensor grad);
  void execute(Task& task);
  void observe(Task& task);
  TensorList call_backward(Task& task);

  const TensorList& inputs_;
  const bool accumulates_;
  const PassOptions options_;
  // The slots of each node that are among `inputs_`, with their places there.
  std::unordered_multimap<const Node*, std::pair<uint32_t, size_t>> targets_;
  TensorList captured_;
  // Tasks lie in the order of the walk, so that a deep graph is read as a stream.
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_map<const Node*, Task> tasks_{&arena_};
  std::vector<Task*> first_tasks_;
  std::priority_queue<Task*, std::vector<Task*>, RunsLater> ready_;
  std::vector<bool> wanted_;
};

Tensor Pass::seed_for(const Tensor& root, const Tensor& seed) {
  if (!seed.defined()) {
    OF_CHECK(root.numel() == 1,
             "grad can be implicitly created only for scalar outputs, but the shape is ",
             root.shape());
    OF_CHECK(!is_complex(root.dtype()),
             "grad can be implicitly created only for real scalar outputs, but the dtype is ",
             root.dtype());
    return root->global != nullptr ? global_gradients->ones_like(root)
                                   : ops::full_on(root, root.shape(), 1);
  }
  OF_CHECK(seed.shape() == root.shape(), "the gradient has shape ", seed.shape(),
           ", but the output has shape ", root.shape());
  OF_CHECK(is_complex(seed.dtype()) == is_complex(root.dtype()), "the gradient is ", seed.dtype(),
           ", but the output is ", root.dtype(), ". Both or neither must be complex");
  return seed;
}

TensorList Pass::run(const TensorList& roots, const TensorList& seeds) {
  OF_CHECK(roots.size() == seeds.size(), "got ", roots.size(), " outputs but ", seeds.size(),
           " gradients");
  std::vector<Edge> starts;
  for (const Tensor& root : roots) {
    if (root->global != nullptr) global_gradients->refresh(root);
    starts.push_back(ops::gradient_edge(root));
    OF_CHECK(starts.back().node != nullptr, "element ", starts.size() - 1,
             " of tensors does not require grad and does not have a grad_fn");
  }
  std::vector<Edge> ends;
  for (const Tensor& input : inputs_) {
    const Edge& edge = ends.emplace_back(ops::gradient_edge(input));
    OF_CHECK(edge.node != nullptr, "input ", ends.size() - 1, " does not require grad");
    targets_.emplace(edge.node.get(), std::pair(edge.slot, ends.size() - 1));
    if (accumulates_) ops::retain_grad(input);
  }
  discover(starts);

  const GradMode mode(options_.create_graph);
  const InferenceMode ordinary_gradients(false);
  TensorList first_grads;
  for (size_t i = 0; i < roots.size(); ++i) first_grads.push_back(seed_for(roots[i], seeds[i]));
  return propagate(starts, std::move(first_grads));
}

TensorList Pass::run_between(const std::vector<Edge>& starts, TensorList seeds,
                             const std::vector<Edge>& ends) {
  captured_.resize(ends.size());
  for (size_t i = 0; i < ends.size(); ++i) {
    if (ends[i].node != nullptr) targets_.emplace(ends[i].node.get(), std::pair(ends[i].slot, i));
  }
  if (targets_.empty()) return std::move(captured_);
  discover(starts);
  return propagate(starts, std::move(seeds));
}

TensorList Pass::propagate(const std::vector<Edge>& starts, TensorList seeds) {
  for (size_t i = 0; i < starts.size(); ++i)
    deliver(first_tasks_[i], starts[i], std::move(seeds[i]));
  while (!ready_.empty()) {
    Task& task = *ready_.top();
    ready_.pop();
    execute(task);
  }
  return std::move(captured_);
}

Pass::Task* Pass::reach(const Edge& edge, Path& path) {
  if (edge.node == nullptr) return nullptr;
  Task& task = tasks_[edge.node.get()];
  ++task.waiting_for;
  if (task.node == nullptr) {
    task.node = edge.node;
    task.next = std::pmr::polymorphic_allocator<Task*>(&arena_).allocate(edge.node->inputs.size());
    path.emplace_back(&task, 0);
  }
  return &task;
}

// A depth-first walk with its own stack, because a graph can be deeper than the thread's.
void Pass::discover(const std::vector<Edge>& starts) {
  Path path;
  for (const Edge& start : starts) {
    first_tasks_.push_back(reach(start, path));
    while (!path.empty()) {
      Task& task = *path.back().first;
      const size_t input = path.back().second++;
      const size_t count = task.node->inputs.size();
      if (input == count) {
        if (!targets_.empty()) decide_need(task);
        path.pop_back();
        continue;
      }
      // Without targets, there is nothing to come back for.
      if (input + 1 == count && targets_.empty()) path.pop_back();
      task.next[input] = reach(task.node->inputs[input], path);
    }
  }
}

void Pass::decide_need(Task& task) {
  const Node& node = *task.node;
  const bool is_target = targets_.contains(&node);
  task.runs = node.leaf.defined()
                  ? is_target && accumulates_
                  : std::any_of(task.next, task.next + node.inputs.size(), is_needed);
  task.needed = task.runs || is_target;
}

void Pass::deliver(Task* task, const Edge& edge, Tensor grad) {
  if (!is_needed(task)) return;
  task->grads.resize(task->node->outputs.size());
  if (grad.defined()) add_to(task->grads[edge.slot], conform(std::move(grad), edge));
  if (--task->waiting_for == 0) ready_.push(task);
}

// Shows the gradients of a node's outputs to everything that has asked for them.
void Pass::observe(Task& task) {
  Node& node = *task.node;
  if (node.leaf.defined()) run_tensor_hooks(node.leaf->leaf->on_grad, task.grads);
  if (node.hooks != nullptr) {
    run_tensor_hooks(node.hooks->on_tensor, task.grads);
    for (const std::weak_ptr<TensorImpl>& retainer : std::vector(node.hooks->retainers)) {
      const Tensor tensor(retainer.lock());
      if (!tensor.defined() || tensor->grad_fn != task.node ||
          !task.grads[tensor->output_slot].defined())
        continue;
      // The second handle keeps the gradient, which the pass still needs, from being taken over.
      const Tensor grad = task.grads[tensor->output_slot];
      if (grad.shape() == tensor.shape()) accumulate_into(tensor, grad, false);
    }
  }
  const auto [first, last] = targets_.equal_range(&node);
  for (auto target = first; target != last && !accumulates_; ++target) {
    captured_[target->second.second] = task.grads[target->second.first];
  }
}

TensorList Pass::call_backward(Task& task) {
  Node& node = *task.node;
  const auto is_defined = [](const Tensor& grad) { return grad.defined(); };
  if (!node.always_runs && std::none_of(task.grads.begin(), task.grads.end(), is_defined))
    return TensorList(node.inputs.size());
  if (node.leaf.defined()) {
    if (!node.leaf->requires_grad) return {};
    accumulate_into(node.leaf, task.grads[0], !grad_enabled());
    if (!node.leaf->leaf->after_accumulate.empty()) {
      // The hooks find the gradient's memory free of other holders, unless the node's want it too.
      TensorList leaf = node.hooks == nullptr ? std::move(task.grads) : task.grads;
      leaf[0] = node.leaf;
      run_hooks(node.leaf->leaf->after_accumulate, leaf);
    }
    return {};
  }
  for (Tensor& grad : task.grads) {
    if (is_sparse(grad) && !takes_sparse_gradients(node)) [[unlikely]]
      grad = ops::invoke_sparse("to_dense", {grad});
  }
  wanted_.clear();
  for (size_t i = 0; i < node.inputs.size(); ++i) wanted_.push_back(is_needed(task.next[i]));
  Backward step(task.node, task.grads, wanted_);
  node.backward(step);
  return std::move(step.results);
}

void Pass::execute(Task& task) {
  Node& node = *task.node;
  const vm::OpScope scope(node.name);
  const vm::profiler::CallScope profiled(node.name);
  for (size_t i = 0; profiled.wants_shapes() && i < task.grads.size(); ++i)
    profiled.add_shape(task.grads[i].defined() ? task.grads[i].shape() : Dims{});
  try {
    observe(task);
    if (!task.runs) return;
    if (node.hooks != nullptr) run_hooks(node.hooks->before, task.grads);
    // Hooks may have replaced the gradients, or a leaf's data.
    const bool recheck = node.hooks != nullptr || node.leaf.defined();
    for (uint32_t slot = 0; recheck && slot < task.grads.size(); ++slot) {
      if (task.grads[slot].defined())
        task.grads[slot] = conform(std::move(task.grads[slot]), {task.node, slot});
    }
    TensorList results = call_backward(task);
    if (node.hooks != nullptr) run_hooks(node.hooks->after, results, task.grads);
    task.grads = TensorList();
    if (!options_.retain_graph && !node.saved.empty()) {
      node.saved_freed = true;
      node.saved.clear();
    }
    for (size_t i = 0; i < node.inputs.size(); ++i)
      deliver(task.next[i], node.inputs[i], std::move(results[i]));
  } catch (const Error& error) {
    if (error.is_late()) throw;
    throw Error(error.kind(), concat(node.name, ": ", error.what()));
  }
}

// The passes under way on this thread: a hook or a Function may start one inside another.
struct Nesting {
  int depth = 0;
  bool reaches_every_leaf = false;
  PassOptions options;
  std::vector<std::function<void(bool)>> end_callbacks;
};
thread_local Nesting nesting;

TensorList run_pass(const TensorList& roots, const TensorList& seeds, const TensorList& inputs,
                    bool accumulates, PassOptions options) {
  for (const Tensor& root : roots) mark_begin_of_backward(device_of(root));
  vm::LateErrors& late_errors = vm::Runtime::get().machine().late_errors();
  const bool is_step = accumulates && nesting.depth == 0 && !roots.empty();
  const vm::LateErrors::Calls forward =
      is_step ? late_errors.calls_so_far(device_of(roots[0])) : vm::LateErrors::Calls{};
  const bool outer_reach = std::exchange(nesting.reaches_every_leaf, inputs.empty());
  const PassOptions outer_options = std::exchange(nesting.options, options);
  ++nesting.depth;
  TensorList results;
  std::exception_ptr failure;
  const auto attempt = [&](auto work) {
    try {
      work();
    } catch (const std::exception&) {
      if (!failure) failure = std::current_exception();
    }
  };
  attempt([&] { results = Pass(inputs, accumulates, options).run(roots, seeds); });
  nesting.reaches_every_leaf = outer_reach;
  nesting.options = outer_options;
  if (--nesting.depth == 0) {
    for (const auto& callback : std::exchange(nesting.end_callbacks, {}))
      attempt([&] { callback(failure != nullptr); });
  }
  if (failure) std::rethrow_exception(failure);
  if (is_step) {
    mark_end_of_iteration(device_of(roots[0]));
    late_errors.raise_after_backward(forward);
  }
  return results;
}

}  // namespace

const GlobalGradients* global_gradients = nullptr;

TensorList grad_between(const std::vector<Edge>& starts, TensorList seeds,
                        const std::vector<Edge>& ends, bool always_retain) {
  const TensorList none;
  const PassOptions options{always_retain || nesting.options.retain_graph, grad_enabled()};
  return Pass(none, false, options).run_between(starts, std::move(seeds), ends);
}

bool pass_reaches_every_leaf() { return nesting.reaches_every_leaf; }

void at_end_of_pass(std::function<void(bool)> callback) {
  OF_ASSERT(nesting.depth > 0);
  nesting.end_callbacks.push_back(std::move(callback));
}

void backward(const TensorList& roots, const TensorList& seeds, const TensorList& inputs,
              PassOptions options) {
  run_pass(roots, seeds, inputs, true, options);
}

TensorList grad(const TensorList& roots, const TensorList& seeds, const TensorList& inputs,
                PassOptions options) {
  OF_CHECK(!inputs.empty(), "expected at least one input");
  return run_pass(roots, seeds, inputs, false, options);
}

}  // namespace oneflow::autograd
