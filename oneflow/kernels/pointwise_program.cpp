#include "oneflow/kernels/pointwise_program.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>

namespace oneflow::kernels {
namespace {

using Value = PointwiseProgram::Value;

static_assert(std::has_unique_object_representations_v<PointwiseProgram>);

std::string_view bytes_of(const PointwiseProgram& program) {
  return {reinterpret_cast<const char*>(&program), sizeof(program)};
}

bool is_immediate(const PointwiseAttrs& attrs, int argument) {
  return (attrs.immediate_mask >> argument & 1) != 0;
}

int words_each(const PointwiseAttrs& attrs) {
  return static_cast<int>(item_size(compute_dtype(attrs.dtype)) / sizeof(uint32_t));
}

struct ProgramTable {
  std::mutex mutex;
  std::unordered_map<std::string_view, uint32_t> ids;
  // Never moved or changed, so whoever has an id reads its program without the lock.
  std::array<std::unique_ptr<PointwiseProgram>, kMaxPrograms> programs;
};

// Never destroyed: a stream's thread may outlive the static objects.
ProgramTable& table() {
  static auto& instance = *new ProgramTable();
  return instance;
}

}  // namespace

std::string PointwiseProgram::name() const {
  constexpr int kNamedSteps = 6;
  std::string text;
  for (int i = 0; i < std::min(steps.size(), kNamedSteps); ++i) {
    text += concat(i == 0 ? "" : "_", info_of(steps[i].op).name);
  }
  if (steps.size() > kNamedSteps) text += concat("_and_", steps.size() - kNamedSteps, "_more");
  return text;
}

uint64_t PointwiseProgram::hash() const { return std::hash<std::string_view>()(bytes_of(*this)); }

int immediate_words(const PointwiseAttrs& attrs) {
  return std::popcount(attrs.immediate_mask) * words_each(attrs);
}

void store_immediates(const PointwiseAttrs& attrs, uint32_t* words) {
  for (int i = 0; i < kMaxPointwiseArgs; ++i) {
    if (!is_immediate(attrs, i)) continue;
    // A fill has no formula, and so no detour through T.
    const Scalar& given = attrs.immediates[i];
    const Scalar value = attrs.op == PointwiseOp::copy ? given.rounded_to(attrs.dtype) : given;
    value.store(words, compute_dtype(attrs.dtype));
    words += words_each(attrs);
  }
}

PointwiseProgram::Step make_step(const PointwiseAttrs& attrs, DType result,
                                 std::span<const Value> tensors, int first_word) {
  PointwiseProgram::Step step{attrs.op, attrs.dtype, result, {}};
  size_t used = 0;
  for (int i = 0; i < info_of(attrs.op).arity; ++i) {
    if (is_immediate(attrs, i)) {
      step.arguments[i] = {Value::Kind::kImmediate, static_cast<uint8_t>(first_word)};
      first_word += words_each(attrs);
    } else {
      OF_ASSERT(used < tensors.size());
      step.arguments[i] = tensors[used++];
    }
  }
  return step;
}

PointwiseProgram single_op_program(const PointwiseAttrs& attrs, DType output,
                                   std::span<const DType> inputs) {
  PointwiseProgram program;
  ShortList<Value, kMaxPointwiseArgs> tensors;
  for (const DType dtype : inputs) {
    tensors.push_back({Value::Kind::kInput, static_cast<uint8_t>(program.inputs.size())});
    program.inputs.push_back(dtype);
  }
  program.steps.push_back(make_step(attrs, output, {tensors.begin(), tensors.end()}, 0));
  program.outputs.push_back({Value::Kind::kStep, 0});
  return program;
}

std::optional<uint32_t> intern_program(const PointwiseProgram& program) {
  auto& [mutex, ids, programs] = table();
  const std::lock_guard guard(mutex);
  if (const auto found = ids.find(bytes_of(program)); found != ids.end()) return found->second;
  if (ids.size() == kMaxPrograms) return std::nullopt;
  const auto id = static_cast<uint32_t>(ids.size());
  programs[id] = std::make_unique<PointwiseProgram>(program);
  ids.emplace(bytes_of(*programs[id]), id);
  return id;
}

const PointwiseProgram& interned_program(uint32_t id) { return *table().programs[id]; }

}  // namespace oneflow::kernels
