#pragma once

// Taking words from a generator that has a twister: see the note in kernels/twister.h.

#include "oneflow/kernels/twister.h"
#include "oneflow/tensor/generator.h"
#include "oneflow/tensor/tensor.h"

namespace oneflow {

struct TapeRequest {
  // How far it moves the generator, at most.
  uint64_t distance() const { return branch != 0 ? kBranchWords : words; }

  static constexpr uint64_t kBranchWords = 2;

  int64_t words = 0;
  // If not 0, the words are for so many normal values in pairs.
  int64_t normals = 0;
  // If not 0, the words are those of another twister, which this number and the generator's next
  // words choose.
  uint64_t branch = 0;
};

// Stands for take_tape() in a trace. Operand: the tape. Attributes: TapeRequest.
inline constexpr vm::KernelSpec kTakeTape{"take_tape"};

// Moves the generator on. While a step is traced, only its offset moves.
Tensor take_tape(Generator& generator, const TapeRequest& request);

// The generator's twister, moved past the words that its offset counts, and shared with no copy.
random::Twister& settled_twister(Generator& generator);

}  // namespace oneflow
