#pragma once

#include <cstdint>
#include <memory>

#include "oneflow/common/device.h"

namespace oneflow {

// The state of a Philox stream (kernels/philox.h). Each random op takes the next offset.
struct Generator {
  explicit Generator(Device generator_device);
  void manual_seed(uint64_t new_seed);

  Device device;
  uint64_t seed = 0;
  uint64_t offset = 0;
};
using GeneratorRef = std::shared_ptr<Generator>;

// The device has an index if it is a GPU. Until it is seeded, its seed is unpredictable.
const GeneratorRef& default_generator(Device device);
// Seeds the default generator of every GPU, including those not used yet.
void seed_cuda_generators(uint64_t seed);
uint64_t unpredictable_seed();

}  // namespace oneflow
