#include "oneflow/tensor/generator.h"

#include <array>
#include <random>

#include "oneflow/kernels/twister.h"
#include "oneflow/tensor/tracer.h"

namespace oneflow {
namespace {

// The seed of a new Generator, as in PyTorch.
constexpr uint64_t kInitialSeed = 67280421310721;

}  // namespace

Generator::Generator(Device generator_device) : device(generator_device) {
  manual_seed(kInitialSeed);
}

void Generator::manual_seed(uint64_t new_seed) {
  if (Tracer* tracer = current_tracer()) tracer->on_seed(*this);
  seed = new_seed;
  // The offsets below 2^63 are those of the CPU's Philox states.
  offset = device.is_cpu() ? 0 : uint64_t{1} << 63;
  if (device.is_cpu())
    twister =
        std::make_shared<random::Twister>(random::Twister::seeded(static_cast<uint32_t>(seed)));
}

const GeneratorRef& default_generator(Device device) {
  static auto& generators = *new std::array<GeneratorRef, kMaxDevices + 1>();
  if (device.is_cpu()) device = {};
  GeneratorRef& generator = generators[device.index + 1];
  if (generator == nullptr) {
    generator = std::make_shared<Generator>(device);
    generator->manual_seed(unpredictable_seed());
  }
  return generator;
}

void seed_cuda_generators(uint64_t seed) {
  for (int index = 0; index < kMaxDevices; ++index)
    default_generator(Device::cuda(index))->manual_seed(seed);
}

uint64_t unpredictable_seed() {
  static std::random_device source;
  return (uint64_t{source()} << 32 | source()) >> 11;
}

}  // namespace oneflow
