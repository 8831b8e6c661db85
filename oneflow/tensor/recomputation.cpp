#include "oneflow/tensor/recomputation.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "oneflow/common/logging.h"
#include "oneflow/common/lru_cache.h"
#include "oneflow/tensor/memory.h"
#include "oneflow/tensor/tracer.h"
#include "oneflow/vm/instruction.h"
#include "oneflow/vm/profiling/counters.h"
#include "oneflow/vm/scheduling/window_pass.h"

namespace oneflow {
namespace {

using WeakStorage = std::weak_ptr<vm::Storage>;

// Moving less takes a GPU no longer than the host needs to submit the ops again.
constexpr size_t kSmallestBytes = size_t{8} << 20;
constexpr int kMostOps = 8;
// A tensor is saved soon after it is made, and soon after its inputs are.
constexpr size_t kMostRemembered = 64;

vm::Counter formulas_saved("recomputation.tensors_not_saved");

// Whether a storage still holds what it did.
class Snapshot {
 public:
  explicit Snapshot(const vm::StorageRef& storage)
      : storage_(storage),
        version_(storage->version),
        last_write_(storage->last_write),
        unversioned_(unversioned_changes()) {}

  // Null if it is gone or may have changed.
  vm::StorageRef storage() const {
    vm::StorageRef storage = storage_.lock();
    const bool is_same = storage != nullptr && storage->version == version_ &&
                         storage->last_write.worker == last_write_.worker &&
                         storage->last_write.index == last_write_.index &&
                         unversioned_ == unversioned_changes() && !storage->is_shared() &&
                         !storage->address_taken;
    return is_same ? storage : nullptr;
  }

 private:
  WeakStorage storage_;
  uint32_t version_;
  vm::Position last_write_;
  uint64_t unversioned_;
};

struct StandIn;

// How a storage was computed. It keeps nothing alive.
struct Formula {
  struct Input {
    Snapshot value;
    std::shared_ptr<const Formula> formula;
  };

  Snapshot result;
  kernels::PointwiseAttrs attrs;
  Operands operands;
  std::vector<Input> inputs;
  int ops = 1;
  mutable std::weak_ptr<StandIn> stand_in;  // which all the nodes that save the result share
};

// A formula, with the storages at which its recomputation starts.
struct Recipe {
  struct Input {
    vm::StorageRef storage;  // or else
    std::unique_ptr<Recipe> recipe;
  };

  template <class Visitor>
  void for_each_leaf(const Visitor& visit) const {
    for (const Input& input : inputs) {
      if (input.recipe != nullptr) input.recipe->for_each_leaf(visit);
      if (input.storage != nullptr) visit(input.storage);
    }
  }

  std::shared_ptr<const Formula> formula;
  std::vector<Input> inputs;
  size_t kept_bytes = 0;  // of the leaves that nothing else keeps
};

struct Save {
  WeakStorage storage;
  uint64_t node = 0;  // the Node::sequence of the first that saved it
};

// Like all of the submitting side it is guarded by the GIL.
struct Book {
  LruCache<const vm::Storage*, std::shared_ptr<const Formula>> formulas{kMostRemembered};
  LruCache<const vm::Storage*, Save> saved{kMostRemembered};
  // By their own storages, and by those whose change they must precede.
  std::unordered_map<const vm::Storage*, StandIn*> stand_ins;
  std::unordered_multimap<const vm::Storage*, StandIn*> watchers;
};

Book& book() {
  static auto& instance = *new Book();
  return instance;
}

std::shared_ptr<const Formula> formula_of(const vm::StorageRef& storage) {
  const std::shared_ptr<const Formula>* found = book().formulas.find(storage.get());
  return found != nullptr && (*found)->result.storage() == storage ? *found : nullptr;
}

void remember(const vm::StorageRef& result, const kernels::PointwiseAttrs& attrs,
              std::span<const vm::StorageRef> inputs, const Operands& operands) {
  auto formula = std::make_shared<Formula>(Formula{Snapshot(result), attrs, operands, {}, 1, {}});
  for (const vm::StorageRef& input : inputs) {
    std::shared_ptr<const Formula> earlier = formula_of(input);
    if (earlier != nullptr && formula->ops + earlier->ops > kMostOps) earlier = nullptr;
    if (earlier != nullptr) formula->ops += earlier->ops;
    formula->inputs.push_back({Snapshot(input), std::move(earlier)});
  }
  book().formulas.insert(result.get()) = std::move(formula);
}

void note_saved(const vm::StorageRef& storage, uint64_t node) {
  if (!is_saved(storage)) book().saved.insert(storage.get()) = {storage, node};
}

// The one that keeps the least alive. Null if an input is gone.
std::unique_ptr<Recipe> cheapest_recipe(const std::shared_ptr<const Formula>& formula) {
  if (formula == nullptr) return nullptr;
  auto recipe = std::make_unique<Recipe>(Recipe{formula, {}});
  for (const Formula::Input& input : formula->inputs) {
    vm::StorageRef storage = input.value.storage();
    size_t bytes = std::numeric_limits<size_t>::max();
    if (storage != nullptr) bytes = is_saved(storage) ? 0 : storage->bytes;
    std::unique_ptr<Recipe> inner = bytes != 0 ? cheapest_recipe(input.formula) : nullptr;
    if (inner != nullptr && inner->kept_bytes < bytes) {
      recipe->kept_bytes += inner->kept_bytes;
      recipe->inputs.push_back({nullptr, std::move(inner)});
    } else if (storage != nullptr) {
      recipe->kept_bytes += bytes;
      recipe->inputs.push_back({std::move(storage), nullptr});
    } else {
      return nullptr;
    }
  }
  return recipe;
}

// It keeps at most half as much as the tensor would, and reads no more. A quarter is to spare for
// small operands.
bool is_worthwhile(const Recipe& recipe, size_t bytes) {
  size_t read = 0;
  recipe.for_each_leaf([&](const vm::StorageRef& leaf) { read += leaf->bytes; });
  return 4 * recipe.kept_bytes <= 3 * bytes && 4 * read <= 5 * bytes;
}

vm::StorageRef blank_for(const Formula& formula, Device device) {
  const vm::Operand& result = formula.operands[0];
  return blank(result.shape, result.strides, result.dtype, device).data().storage;
}

void run(const Recipe& recipe, const vm::StorageRef& result) {
  const Formula& formula = *recipe.formula;
  Operands operands = formula.operands;
  operands[0].storage = result.get();
  std::vector<vm::StorageRef> inputs;
  for (const Recipe::Input& input : recipe.inputs) {
    inputs.push_back(input.recipe != nullptr ? blank_for(*input.recipe->formula, result->device)
                                             : input.storage);
    if (input.recipe != nullptr) run(*input.recipe, inputs.back());
    operands[inputs.size()].storage = inputs.back().get();
  }
  dispatch(result->device, kernels::kPointwise, formula.attrs, Operands(operands));
  remember(result, formula.attrs, inputs, operands);
}

// What a node holds in a saved tensor's place.
struct StandIn {
  StandIn(std::unique_ptr<Recipe> given, const vm::StorageRef& replaced)
      : recipe(std::move(given)),
        original(replaced),
        original_address(replaced.get()),
        watched{original_address} {
    placeholder.device = replaced->device;
    placeholder.version = replaced->version;
    recipe->for_each_leaf([&](const vm::StorageRef& leaf) { watched.push_back(leaf.get()); });
    book().stand_ins[&placeholder] = this;
    for (const vm::Storage* other : watched) book().watchers.emplace(other, this);
  }
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn() {
    stop_watching();
    book().stand_ins.erase(&placeholder);
  }

  void stop_watching() {
    for (const vm::Storage* other : std::exchange(watched, {})) {
      const auto [first, last] = book().watchers.equal_range(other);
      book().watchers.erase(
          std::find_if(first, last, [&](const auto& entry) { return entry.second == this; }));
    }
  }

  // From here on it needs no input. An original that is still there takes its place.
  void settle() {
    if (recipe == nullptr) return;
    // Another thread may settle it during a wait.
    const std::shared_ptr<const Recipe> steps = recipe;
    vm::StorageRef storage = original.lock();
    if (storage == nullptr) {
      const auto restore = [](Tracer** outer) { exchange_tracer(*outer); };
      Tracer* tracer = exchange_tracer(nullptr);
      const std::unique_ptr<Tracer*, decltype(restore)> untraced(&tracer, restore);
      storage = blank_for(*steps->formula, placeholder.device);
      storage->version = placeholder.version;
      run(*steps, storage);
    }
    if (std::exchange(recipe, nullptr) != nullptr) value = std::move(storage);
    stop_watching();
  }

  std::shared_ptr<const Recipe> recipe;
  // It keeps the inputs for a gradient that would rather read those: see before_widening().
  std::shared_ptr<const Recipe> used_recipe;
  vm::Storage placeholder;  // which no instruction ever sees
  WeakStorage original;
  const vm::Storage* original_address;
  vm::StorageRef value;  // once it has settled
  std::vector<const vm::Storage*> watched;
  std::weak_ptr<StandIn> self;
};

}  // namespace

bool may_recompute(const vm::Storage& storage) {
  static const bool kAlways = env_flag("ONEFLOW_DEBUG_INTERPRET_LOOPS", false);
  return (kAlways || (storage.bytes >= kSmallestBytes && !storage.device.is_cpu())) &&
         storage.allocator != nullptr && storage.bytes != 0 && current_tracer() == nullptr &&
         vm::pass_switches().fusion;
}

void note_formula(const Tensor& result, const kernels::PointwiseAttrs& attrs,
                  std::span<const Tensor> inputs, const Operands& operands) {
  std::vector<vm::StorageRef> storages;
  for (const Tensor& input : inputs) {
    if (input.shares_storage(result)) return;
    storages.push_back(input.data().storage);
  }
  if (vm::covers_storage(operands[0])) remember(result.data().storage, attrs, storages, operands);
}

Tensor before_widening(const Tensor& tensor) {
  const std::shared_ptr<const Formula> formula =
      may_recompute(*tensor.data().storage) ? formula_of(tensor.data().storage) : nullptr;
  if (formula == nullptr || formula->attrs.op != kernels::PointwiseOp::copy ||
      formula->inputs.empty()) {
    return {};
  }
  const vm::Operand& wide = formula->operands[0];
  const vm::Operand& narrow = formula->operands[1];
  const vm::StorageRef storage = formula->inputs[0].value.storage();
  const DType step = formula->attrs.dtype;
  if (storage == nullptr || !is_16bit_float(narrow.dtype) || wide.dtype != DType::kFloat32 ||
      tensor.dtype() != wide.dtype || (step != wide.dtype && step != narrow.dtype) ||
      !same_order(wide.shape, wide.strides, narrow.strides)) {
    return {};
  }
  return Tensor(TensorData{storage, narrow.offset + tensor.data().offset, tensor.shape(),
                           tensor.strides(), narrow.dtype, tensor.device(), &storage->version,
                           nullptr});
}

bool is_saved(const vm::StorageRef& storage) {
  const Save* found = book().saved.find(storage.get());
  return found != nullptr && !found->storage.expired();
}

void note_saves(const Node& node) {
  for (const SavedTensor& saved : node.saved) {
    if (saved.data.storage != nullptr && may_recompute(*saved.data.storage))
      note_saved(saved.data.storage, node.sequence);
  }
}

void save_as_formulas(Node& node) {
  for (SavedTensor& saved : node.saved) {
    if (saved.data.storage == nullptr || !may_recompute(*saved.data.storage) ||
        saved.leaf.defined() || saved.data.own_version != nullptr) {
      continue;
    }
    const vm::StorageRef storage = saved.data.storage;
    const std::shared_ptr<const Formula> formula = formula_of(storage);
    const bool is_saved_elsewhere =
        is_saved(storage) && book().saved.find(storage.get())->node != node.sequence;
    if (formula == nullptr || is_saved_elsewhere) continue;
    std::shared_ptr<StandIn> stand_in = formula->stand_in.lock();
    if (stand_in == nullptr) {
      std::unique_ptr<Recipe> recipe = cheapest_recipe(formula);
      if (recipe == nullptr || !is_worthwhile(*recipe, storage->bytes)) continue;
      recipe->for_each_leaf([](const vm::StorageRef& leaf) { note_saved(leaf, 0); });
      stand_in = std::make_shared<StandIn>(std::move(recipe), storage);
      formula->stand_in = stand_in->self = stand_in;
      formulas_saved.add();
    }
    book().saved.insert(storage.get()) = {};
    saved.data.storage = {stand_in, &stand_in->placeholder};
    saved.data.version = &stand_in->placeholder.version;
  }
}

std::optional<SavedTensor> recompute(const SavedTensor& saved) {
  const auto found = book().stand_ins.find(saved.data.storage.get());
  if (found == book().stand_ins.end()) return std::nullopt;
  StandIn& stand_in = *found->second;
  if (stand_in.recipe != nullptr) stand_in.used_recipe = stand_in.recipe;
  stand_in.settle();
  SavedTensor result = saved;
  result.data.storage = stand_in.value;
  result.data.version = &stand_in.value->version;
  return result;
}

bool has_stand_in(const vm::Storage& storage) {
  const auto [first, last] = book().watchers.equal_range(&storage);
  return std::any_of(first, last,
                     [](const auto& entry) { return !entry.second->original.expired(); });
}

void before_changing(const vm::Storage& storage) {
  auto& watchers = book().watchers;
  for (auto found = watchers.find(&storage); found != watchers.end();
       found = watchers.find(&storage)) {
    const std::shared_ptr<StandIn> stand_in = found->second->self.lock();
    // A later storage may have the address of an original that is gone.
    if (&storage == stand_in->original_address && stand_in->original.expired()) {
      watchers.erase(found);
      std::erase(stand_in->watched, &storage);
    } else {
      stand_in->settle();
    }
  }
}

void before_changing(const Operands& operands) {
  if (book().watchers.empty()) return;
  for (const vm::Operand& operand : operands) {
    if (operand.present() && operand.access != vm::Access::kRead) before_changing(*operand.storage);
  }
}

}  // namespace oneflow
