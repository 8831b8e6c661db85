#include "oneflow/kernels/cpu/fused_pointwise.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "oneflow/kernels/cpu/convert.h"
#include "oneflow/kernels/cpu/padded_loop.h"
#include "oneflow/kernels/cpu/tiling.h"

namespace oneflow::kernels::cpu {
namespace {

using Kind = PointwiseProgram::Value::Kind;

// A thread's blocks: one for each argument of a step, two for casts, then the inputs' and steps'.
constexpr int kUnrounded = kMaxPointwiseArgs;
constexpr int kRounded = kUnrounded + 1;
constexpr int kFirstInput = kRounded + 1;

// A step takes over the block of one whose result is no longer needed. Returns how many there are.
int assign_blocks(const PointwiseProgram& program, std::span<uint8_t> block_of_step) {
  const int steps = program.steps.size();
  std::array<int, PointwiseProgram::kMaxSteps> last_use{};
  for (int i = 0; i < steps; ++i) {
    last_use[i] = i;
    for (const auto& value : program.steps[i].arguments) {
      if (value.kind == Kind::kStep) last_use[value.index] = i;
    }
  }
  for (const auto& value : program.outputs) {
    if (value.kind == Kind::kStep) last_use[value.index] = steps;
  }
  const int first = kFirstInput + program.inputs.size();
  int count = first;
  for (int i = 0; i < steps; ++i) {
    uint64_t taken = 0;
    for (int earlier = 0; earlier < i; ++earlier) {
      if (last_use[earlier] >= i) taken |= uint64_t{1} << (block_of_step[earlier] - first);
    }
    block_of_step[i] = static_cast<uint8_t>(first + std::countr_one(taken));
    count = std::max(count, block_of_step[i] + 1);
  }
  return count;
}

void fused_pointwise(vm::KernelContext& ctx) {
  run_program(ctx, ctx.attrs<ProgramCall>(), ctx.operands);
}

// Only the tests of the GPU's passes come here.
void fused_lists(vm::KernelContext& ctx) {
  const auto call = ctx.attrs<ProgramCall>();
  const size_t count = call.program().operand_count();
  for (size_t first = 0; first < ctx.operands.size(); first += count)
    run_program(ctx, call, ctx.operands.subspan(first, count));
}

const vm::KernelRegistration kLists{DeviceType::kCpu, kFusedLists, fused_lists};
const vm::KernelRegistration kRegistration{DeviceType::kCpu, kFusedPointwise, fused_pointwise};

}  // namespace

ProgramEvaluator::Memory::Memory(vm::KernelContext& ctx, const ProgramCall& call, int64_t count)
    : bytes_(ctx, count, assign_blocks(call.program(), block_of_step_) * int64_t{sizeof(Block)}) {}

ProgramEvaluator::ProgramEvaluator(const ProgramCall& call, const Memory& memory)
    : call_(call),
      program_(call.program()),
      memory_(memory),
      blocks_(reinterpret_cast<Block*>(memory.bytes_.mine())) {}

void ProgramEvaluator::evaluate(const Tile* tiles, Extent extent) {
  const int outputs = program_.outputs.size();
  for (int i = 0; i < program_.inputs.size(); ++i) {
    inputs_[i] =
        read_tile(tiles[outputs + i], extent, program_.inputs[i], blocks_[kFirstInput + i]);
  }
  for (int i = 0; i < program_.steps.size(); ++i)
    results_[i] = blocks_[memory_.block_of_step_[i]].bytes;
  for (int k = 0; k < outputs; ++k) {
    const Value value = program_.outputs[k];
    if (value.kind == Kind::kStep && can_compute_in(tiles[k], value.index, extent))
      results_[value.index] = tiles[k].data;
  }
  for (int i = 0; i < program_.steps.size(); ++i) {
    visit_compute_type(program_.steps[i].dtype,
                       [&]<class T>(T) { run_step<T>(i, extent.count()); });
  }
  for (int k = 0; k < outputs; ++k) {
    const void* elements = elements_of(program_.outputs[k]);
    if (elements != tiles[k].data) write_tile(tiles[k], extent, elements, tiles[k].dtype);
  }
}

// An input may be read where it lies, in the output's elements. Then only the last loop can write
// there, and a copy runs none.
bool ProgramEvaluator::can_compute_in(const Tile& output, int step, Extent extent) const {
  const bool is_last_loop =
      step + 1 == program_.steps.size() && program_.steps[step].op != PointwiseOp::copy;
  return output.is_packed(extent) &&
         (is_last_loop || std::ranges::count(inputs_, output.data) == 0);
}

const void* ProgramEvaluator::elements_of(Value value) const {
  return value.kind == Kind::kInput ? inputs_[value.index] : results_[value.index];
}

// An argument's elements, cast to the step's dtype and then to T.
template <class T>
const void* ProgramEvaluator::argument(const Step& step, int position, int64_t count) {
  const Value value = step.arguments[position];
  void* own = blocks_[position].bytes;
  if (value.kind == Kind::kImmediate) {
    T number;
    std::memcpy(&number, &call_.immediates[value.index], sizeof(T));
    copy_tile({own, kDTypeOf<T>, 0, 1}, {&number, kDTypeOf<T>, 0, 0}, {1, count});
    return own;
  }
  const void* elements = elements_of(value);
  if (const DType dtype = program_.dtype_of(value); dtype != step.dtype) {
    void* rounded = step.dtype == kDTypeOf<T> ? own : blocks_[kRounded].bytes;
    convert(rounded, step.dtype, elements, dtype, count);
    elements = rounded;
  }
  if (step.dtype == kDTypeOf<T>) return elements;
  convert(own, kDTypeOf<T>, elements, step.dtype, count);
  return own;
}

template <class T>
void ProgramEvaluator::run_step(int index, int64_t count) {
  const Step& step = program_.steps[index];
  void* result = results_[index];
  if (const Value source = step.arguments[0];
      step.op == PointwiseOp::copy && source.kind != Kind::kImmediate) {
    const DType from = program_.dtype_of(source);
    if (step.dtype == from || step.dtype == step.result)
      return convert(result, step.result, elements_of(source), from, count);
  }

  const PointwiseInfo& info = info_of(step.op);
  std::array<const void*, kMaxPointwiseArgs> arguments{};
  for (int i = 0; i < info.arity; ++i) arguments[i] = argument<T>(step, i, count);
  const bool predicate = info.rule == TypeRule::kPredicate;
  const DType produced = predicate ? DType::kBool : kDTypeOf<T>;
  const DType rounded = predicate ? DType::kBool : step.dtype;
  const bool direct = produced == rounded && rounded == step.result;
  void* unrounded = direct ? result : blocks_[kUnrounded].bytes;
  run_padded<T>(find_pointwise_loop(step.op, kDTypeOf<T>), unrounded, produced,
                std::span(arguments).first(info.arity), count);
  if (direct) return;
  if (rounded == produced || rounded == step.result)
    return convert(result, step.result, unrounded, produced, count);
  convert(blocks_[kRounded].bytes, rounded, unrounded, produced, count);
  convert(result, step.result, blocks_[kRounded].bytes, rounded, count);
}

void run_program(vm::KernelContext& ctx, const ProgramCall& call,
                 std::span<const vm::Operand> operands) {
  const ProgramTiling tiling(operands, kBlockElements);
  const ProgramEvaluator::Memory memory(ctx, call, tiling.count());
  const int64_t work = operands[0].numel() * call.program().steps.size();
  parallel_for(tiling.count(), work, [&](int64_t begin, int64_t end) {
    ProgramEvaluator evaluator(call, memory);
    tiling.for_each(begin, end, [&](const ProgramTiling::Tiles& tiles, Extent extent) {
      evaluator.evaluate(tiles, extent);
    });
  });
}

}  // namespace oneflow::kernels::cpu
