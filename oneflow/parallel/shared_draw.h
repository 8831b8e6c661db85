#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "oneflow/common/placement.h"
#include "oneflow/ops/draw.h"
#include "oneflow/tensor/generator.h"

namespace oneflow::parallel {

// A copy of the generator there. The ranks of the placement must all call it, and give the same
// `label`.
Generator generator_on_first_rank(Placement placement, Generator& generator,
                                  const std::string& label = "the random ops of a graph");

// While it lasts, the ranks of a placement draw from the generator of its first rank, so replicas
// agree however the ranks were seeded. Afterwards each has its own stream back, and has moved on by
// as much: ranks that were seeded alike draw what one process would.
class SharedDraw {
 public:
  // `op` and `shape` must be the first rank's, or that has made a draw alone. `generator` may be
  // null. Ranks that give different `streams` draw different numbers. Without one, all ranks of the
  // job must take as many words of a twister.
  SharedDraw(const char* op, const Dims& shape, Placement placement, const GeneratorRef& generator,
             std::optional<uint64_t> stream = {});
  SharedDraw(const SharedDraw&) = delete;
  SharedDraw& operator=(const SharedDraw&) = delete;
  ~SharedDraw();

 private:
  GeneratorRef generator_;
  Generator own_;
  Generator first_;  // where the draws start
  std::optional<ops::DrawBranch> branch_;
};

}  // namespace oneflow::parallel
