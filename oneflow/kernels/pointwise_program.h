#pragma once

// Several pointwise ops as one formula, which the fused kernels of both devices evaluate.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "oneflow/kernels/pointwise.h"

namespace oneflow::kernels {

// A list without padding or pointers, whose unused items stay zero.
template <class T, int kMost>
class ShortList {
 public:
  static constexpr int kCapacity = kMost;

  int size() const { return size_; }
  const T& operator[](int i) const { return items_[i]; }
  const T* begin() const { return items_.data(); }
  const T* end() const { return begin() + size_; }
  void push_back(const T& item) {
    OF_ASSERT(size_ < kMost);
    items_[size_++] = item;
  }
  bool operator==(const ShortList&) const = default;

 private:
  std::array<T, kMost> items_{};
  uint8_t size_ = 0;
};

// Ops applied in turn to one element of each input. It holds no shapes and no numbers, so a script
// needs few programs however those change.
struct PointwiseProgram {
  static constexpr int kMaxInputs = 12;
  static constexpr int kMaxOutputs = 12;
  static constexpr int kMaxSteps = 32;

  struct Value {
    enum class Kind : uint8_t { kInput, kImmediate, kStep } kind{};
    uint8_t index = 0;  // for an immediate, that of its first word
    bool operator==(const Value&) const = default;
  };
  // As in PointwiseAttrs. The result is rounded to `result`, just as if it were stored.
  struct Step {
    PointwiseOp op{};
    DType dtype{};
    DType result{};
    std::array<Value, kMaxPointwiseArgs> arguments{};
    bool operator==(const Step&) const = default;
  };

  ShortList<DType, kMaxInputs> inputs;
  ShortList<Step, kMaxSteps> steps;
  ShortList<Value, kMaxOutputs> outputs;  // inputs or steps

  int operand_count() const { return outputs.size() + inputs.size(); }
  DType dtype_of(Value value) const {
    return value.kind == Value::Kind::kInput ? inputs[value.index] : steps[value.index].result;
  }
  // Its first few ops, for example "add_relu".
  std::string name() const;
  uint64_t hash() const;
  bool operator==(const PointwiseProgram&) const = default;
};

// On the CPU, such an op fails if it works on integers and meets a divisor of 0.
constexpr bool divides(PointwiseOp op) {
  return op == PointwiseOp::floor_divide || op == PointwiseOp::trunc_divide ||
         op == PointwiseOp::remainder || op == PointwiseOp::fmod;
}

// The numbers that a program's steps take, each in its formula's type.
using Immediates = std::array<uint32_t, 21>;

// How many words an op's immediates fill.
int immediate_words(const PointwiseAttrs& attrs);
void store_immediates(const PointwiseAttrs& attrs, uint32_t* words);

// The step for one op, whose immediates were stored at `first_word`.
PointwiseProgram::Step make_step(const PointwiseAttrs& attrs, DType result,
                                 std::span<const PointwiseProgram::Value> tensors, int first_word);
PointwiseProgram single_op_program(const PointwiseAttrs& attrs, DType output,
                                   std::span<const DType> inputs);

// Equal programs get the same id, for the life of the process. There is none once kMaxPrograms
// others have one. Any thread may call these.
inline constexpr size_t kMaxPrograms = 4096;
std::optional<uint32_t> intern_program(const PointwiseProgram& program);
const PointwiseProgram& interned_program(uint32_t id);

}  // namespace oneflow::kernels
