#include "oneflow/tensor/tape.h"

#include <cstring>
#include <utility>

#include "oneflow/tensor/dispatch.h"
#include "oneflow/tensor/memory.h"
#include "oneflow/tensor/tracer.h"

namespace oneflow {
namespace {

using random::Twister;

Twister branch_off(Twister& parent, uint64_t branch) {
  uint32_t key[TapeRequest::kBranchWords];
  parent.read(key, TapeRequest::kBranchWords);
  Twister child;
  for (size_t i = 0; i < child.block.size() / 4; ++i) {
    const random::Block drawn = random::philox(uint64_t{key[0]} << 32 | key[1], branch, i);
    std::memcpy(&child.block[4 * i], drawn.words, sizeof(drawn));
  }
  return child;
}

void write_tape(Twister* states, Twister& twister, const TapeRequest& request) {
  const int64_t interval = random::tape_interval(request.words);
  states[0] = twister;
  int64_t passed = 0;
  for (; passed + interval < request.words; passed += interval) {
    twister.skip(interval);
    *++states = twister;
  }
  if (request.normals == 0) return twister.skip(request.words - passed);
  twister = *(states - passed / interval);
  twister.skip_normals(request.normals);
}

}  // namespace

Tensor take_tape(Generator& generator, const TapeRequest& request) {
  const int64_t states = (request.words - 1) / random::tape_interval(request.words) + 1;
  Tensor tape = blank({states * static_cast<int64_t>(sizeof(Twister))}, DType::kUInt8, Device{});
  if (current_tracer() != nullptr) {
    dispatch(Device{}, kTakeTape, request, {writes(tape)});
    generator.offset += request.distance();
    return tape;
  }
  auto* memory = static_cast<Twister*>(bind_for_filling(tape));
  Twister& twister = settled_twister(generator);
  if (request.branch == 0) {
    write_tape(memory, twister, request);
  } else {
    Twister branch = branch_off(twister, request.branch);
    write_tape(memory, branch, request);
  }
  generator.words_taken += request.distance();
  return tape;
}

Twister& settled_twister(Generator& generator) {
  if (generator.twister.use_count() > 1)
    generator.twister = std::make_shared<Twister>(*generator.twister);
  generator.twister->skip(std::exchange(generator.offset, 0));
  return *generator.twister;
}

}  // namespace oneflow
