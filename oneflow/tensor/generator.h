#pragma once

#include <cstdint>
#include <memory>

#include "oneflow/common/device.h"

namespace oneflow {

namespace random {
struct Twister;
}

// A Philox stream (kernels/philox.h), of which each random op takes the next offset, or on the CPU
// a twister (kernels/twister.h). A copy draws the same numbers, and does not move the original.
struct Generator {
  explicit Generator(Device generator_device);
  void manual_seed(uint64_t new_seed);

  Device device;
  uint64_t seed = 0;
  // With a twister: words that count as drawn, but that it has yet to skip.
  uint64_t offset = 0;
  // Null for Philox, which the CPU follows only from a restored state until it is seeded again.
  std::shared_ptr<random::Twister> twister;
  uint64_t words_taken = 0;  // only differences between its values mean anything
};
using GeneratorRef = std::shared_ptr<Generator>;

// The device has an index if it is a GPU. Until it is seeded, its seed is unpredictable.
const GeneratorRef& default_generator(Device device);
// Seeds the default generator of every GPU, including those not used yet.
void seed_cuda_generators(uint64_t seed);
uint64_t unpredictable_seed();

}  // namespace oneflow
