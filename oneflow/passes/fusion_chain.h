#pragma once

// Turns pointwise instructions into one program, by following their values through memory.

#include <cstdint>
#include <optional>
#include <vector>

#include "oneflow/kernels/pointwise_program.h"
#include "oneflow/passes/fusion_hoist.h"

namespace oneflow::passes {

// A program, with all that a launch of it needs.
struct BoundProgram {
  kernels::PointwiseProgram program;
  kernels::Immediates immediates{};
  std::vector<vm::Operand> operands;
  int unwritten = 0;  // how many results never reach memory
};

class Chain {
 public:
  struct Rules {
    int steps = kernels::PointwiseProgram::kMaxSteps;
    int inputs = kernels::PointwiseProgram::kMaxInputs;
    int outputs = kernels::PointwiseProgram::kMaxOutputs;
    // It takes only what finish() cannot fail on, whichever results turn out to be alive.
    bool cautious = false;
    // All operands lie as the model does, and are aligned for a fused batch norm.
    bool flat = false;
  };
  enum class Link : uint8_t { kNone, kSharesInput, kUsesResult };

  // The chain works in the shape of `model`, and in the order of its memory. It refers to the
  // operands that it is given, so it lasts no longer than the window stays as it is.
  void start(const vm::Operand& model, const Rules& rules);
  // Makes input 0 the value of `result`, which another kernel computes under these checks. The
  // input's operand is `stand_in`.
  void begin_with(const vm::Operand& result, const vm::Operand& stand_in, uint64_t checks);

  Link link_to(const vm::Instruction& instruction) const;
  // Appends a pointwise instruction, or returns false and changes nothing.
  bool add(const vm::Instruction& instruction, const Hoist& hoist);
  uint64_t checks() const { return checks_; }
  bool is_full() const { return program_.steps.size() >= rules_.steps; }

  // Whether a kernel may access the operand while the program runs.
  bool is_apart_from(const vm::Operand& operand) const;
  // Makes output 0 the value that `operand` reads, for a kernel that has checks and rules of its
  // own. If nothing else needs that value it goes to `spare`, when that is present. Returns false,
  // and changes nothing, if the chain does not compute it or breaks the rules.
  bool end_with(const vm::Operand& operand, const vm::Operand& spare, uint64_t checks,
                const Rules& rules);

  // Fails if too many results are alive, or if a failed check would now spoil one that it did not.
  bool finish(const Hoist& hoist, BoundProgram& bound) const;

 private:
  using Value = kernels::PointwiseProgram::Value;

  // An operand, with its strides for the chain's shape.
  struct View {
    const vm::Operand* operand;
    const Dims* strides;
  };
  // What the chain knows of some elements. A storage that it writes has only one.
  struct Slot {
    View view;
    Value value;
    uint64_t checks;         // of the value
    uint64_t common_checks;  // those that all its writers have
    bool written;
  };

  std::optional<View> view_of(const vm::Operand& operand) const;
  bool is_same(const View& a, const View& b) const;
  bool lies_flat(const View& view, const vm::Operand& model) const;
  bool is_walkable(const View& view) const;
  // The slot of the very same elements, or -1.
  int find(const View& view) const;
  bool aliases(const View& view) const;
  int result_count() const;
  Value add_input(const View& view);
  void note_write(const View& view, Value value, uint64_t checks);
  vm::Operand operand_for(const View& view, vm::Access access) const;

  const vm::Operand* model_ = nullptr;
  Rules rules_;
  int64_t numel_ = 0;
  int inner_axis_ = -1;
  Dims contiguous_;
  Dims repeated_;

  kernels::PointwiseProgram program_;
  kernels::Immediates immediates_{};
  int words_ = 0;
  std::vector<View> inputs_;
  std::vector<Slot> slots_;
  uint64_t checks_ = 0;                   // of all members together
  std::optional<uint64_t> other_checks_;  // of the member that is not pointwise
  int first_output_ = -1;
  const vm::Operand* spare_ = nullptr;
};

}  // namespace oneflow::passes
