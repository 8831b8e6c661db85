#pragma once

// Evaluates a PointwiseProgram one tile at a time. Each step runs the very loop and casts that its
// op runs alone, but its result goes no further than a block in the L1 cache.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/pointwise_loops.h"
#include "oneflow/kernels/cpu/tile.h"
#include "oneflow/kernels/fused.h"

namespace oneflow::kernels::cpu {

// One thread's.
class ProgramEvaluator {
 public:
  // The blocks of all the threads of a parallel_for over `count` items.
  class Memory {
   public:
    Memory(vm::KernelContext& ctx, const ProgramCall& call, int64_t count);

   private:
    friend ProgramEvaluator;
    std::array<uint8_t, PointwiseProgram::kMaxSteps> block_of_step_{};
    ThreadScratch<std::byte> bytes_;
  };

  ProgramEvaluator(const ProgramCall& call, const Memory& memory);

  // There is a tile for each of the program's operands, and they fit a block.
  void evaluate(const Tile* tiles, Extent extent);

 private:
  using Step = PointwiseProgram::Step;
  using Value = PointwiseProgram::Value;

  bool can_compute_in(const Tile& output, int step, Extent extent) const;
  const void* elements_of(Value value) const;
  template <class T>
  const void* argument(const Step& step, int position, int64_t count);
  template <class T>
  void run_step(int index, int64_t count);

  const ProgramCall& call_;
  const PointwiseProgram& program_;
  const Memory& memory_;
  Block* blocks_;
  std::array<const void*, PointwiseProgram::kMaxInputs> inputs_{};
  std::array<void*, PointwiseProgram::kMaxSteps> results_{};
};

// Runs a program over its operands, which have any strides.
void run_program(vm::KernelContext& ctx, const ProgramCall& call,
                 std::span<const vm::Operand> operands);

}  // namespace oneflow::kernels::cpu
