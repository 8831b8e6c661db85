#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "oneflow/common/placement.h"
#include "oneflow/tensor/generator.h"

namespace oneflow::parallel {

// The generator's seed and offset there. The ranks of the placement must all call it, and
// give the same `label`.
std::pair<uint64_t, uint64_t> state_on_first_rank(
    Placement placement, const Generator& generator,
    const std::string& label = "the random ops of a graph");

// While it lasts, the ranks of a placement draw from the generator of its first rank, so replicas
// agree however the ranks were seeded. Afterwards each has its own seed back, and has moved on by
// the same number of draws: ranks that were seeded alike draw what one process would.
class SharedDraw {
 public:
  // `op` and `shape` must be the first rank's, or that has made a draw alone. `generator` may be
  // null. Ranks that give different `streams` draw different numbers.
  SharedDraw(const char* op, const Dims& shape, Placement placement, const GeneratorRef& generator,
             uint64_t stream = 0);
  SharedDraw(const SharedDraw&) = delete;
  SharedDraw& operator=(const SharedDraw&) = delete;
  ~SharedDraw();

 private:
  GeneratorRef generator_;
  uint64_t own_seed_;
  uint64_t own_offset_;
  uint64_t first_offset_;
};

}  // namespace oneflow::parallel
