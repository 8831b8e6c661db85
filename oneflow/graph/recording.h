#pragma once

// A step as the recorder leaves it: the plan's contents, with the objects of this process that they
// stand for.

#include <memory>
#include <string>
#include <vector>

#include "oneflow/comm/group.h"
#include "oneflow/graph/plan.pb.h"
#include "oneflow/tensor/dispatch.h"
#include "oneflow/tensor/generator.h"

namespace oneflow::graph {

inline constexpr int kNone = -1;

// A storage of the plan.
struct Slot {
  wire::Storage::Kind kind = wire::Storage::TEMPORARY;
  std::string name;
  Device device;
  size_t bytes = 0;
  Allocator* allocator = nullptr;
  vm::HiddenLayout layout;  // that a temporary starts with
  // The storage, unless it is a temporary or an input. State is held only until the first run.
  vm::StorageRef held;
  std::weak_ptr<vm::Storage> storage;
};

struct Exchange {
  std::shared_ptr<comm::Group> group;
  comm::Channel* channel = nullptr;
  comm::Call call;
};

struct Step {
  wire::Step::Kind kind = wire::Step::LAUNCH;
  int call = 0;
  int section = 0;
  Operands operands;       // without their storages
  std::vector<int> slots;  // of each operand, or kNone

  const vm::KernelSpec* kernel = nullptr;
  vm::Attributes attributes;
  Device device;
  StreamRole role = StreamRole::kCompute;
  // For a random kernel: its offset then counts from where that generator stands at the start.
  int generator = kNone;
  std::shared_ptr<const Exchange> exchange;
  std::string text;  // of an update, an output or a note
};

struct Call {
  vm::Origin origin;
  std::string module;
};

struct GeneratorUse {
  GeneratorRef generator;
  uint64_t draws = 0;
};

// A parameter or buffer, as it was when the step was recorded.
struct Watch {
  explicit Watch(const Tensor& watched);
  bool is_unchanged() const;

  Tensor tensor;
  std::weak_ptr<vm::Storage> storage;
  vm::Operand elements;
  bool requires_grad;
};

struct Recording {
  std::vector<Slot> slots;
  std::vector<Call> calls;
  std::vector<Step> steps;
  std::vector<GeneratorUse> generators;
  std::vector<Watch> watches;
  // For each input: its slot, and its elements, which are all of that storage.
  std::vector<std::pair<int, vm::Operand>> inputs;
  int last_section = 0;
};

// Drops the launches whose results nothing uses.
void drop_unused_steps(Recording& recording);
// Puts the sections in the given order. Throws if that would change a result.
void reorder_sections(Recording& recording, const std::vector<int>& order);

wire::Plan to_plan(const Recording& recording, const std::string& name, int rank);

}  // namespace oneflow::graph
