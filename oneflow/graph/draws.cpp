#include "oneflow/graph/draws.h"

#include <utility>

#include "oneflow/kernels/philox.h"

namespace oneflow::graph {
namespace {

// No step draws this often, so a larger distance means that the offset was set.
constexpr uint64_t kMostDraws = uint64_t{1} << 32;
constexpr const char* kReseeded =
    "a random generator cannot be seeded or restored inside nn.Graph.build, because later calls "
    "would not do so again. Do it before calling the graph";

}  // namespace

Draws::Draws() {
  for (int index = -1; index < kMaxDevices; ++index)
    on_generator(default_generator(index < 0 ? Device{} : Device::cuda(index)));
  next_ = nullptr;
}

int Draws::find(const Generator& generator, const std::optional<Placement>& shared_over) const {
  for (size_t i = 0; i < starts_.size(); ++i) {
    if (starts_[i].generator.get() == &generator && starts_[i].shared_over == shared_over)
      return static_cast<int>(i);
  }
  return kNone;
}

void Draws::on_generator(const GeneratorRef& generator) {
  next_ = generator;
  if (generator != nullptr && find(*generator) == kNone && !seeded_.contains(generator.get()))
    starts_.push_back({generator, generator->seed, generator->offset, {}});
}

void Draws::on_shared_draws(const GeneratorRef& generator, const Placement* placement) {
  shared_over_.reset();
  if (placement == nullptr) return;
  on_generator(generator);
  next_ = nullptr;
  const int own = find(*generator);
  if (own == kNone) return;
  OF_CHECK(generator->seed == starts_[own].seed, kReseeded);
  shared_over_ = *placement;
  if (find(*generator, shared_over_) != kNone) return;
  starts_.push_back({generator, starts_[own].seed, starts_[own].offset, shared_over_});
}

void Draws::on_seed(const Generator& generator) {
  OF_CHECK(find(generator) == kNone, kReseeded);
  seeded_.insert(&generator);
}

void Draws::adopt(Step& step) {
  const GeneratorRef given = std::exchange(next_, nullptr);
  step.generator = find(given != nullptr ? *given : *default_generator(step.device), shared_over_);
  if (step.generator == kNone) return;
  const Start& start = starts_[step.generator];
  auto draw = step.attributes.as<random::Draw>();
  // Shards that draw differently each add a number of their own to the seed.
  OF_CHECK((shared_over_ || draw.seed == start.seed) && draw.offset - start.offset < kMostDraws,
           kReseeded);
  draw.seed -= start.seed;
  draw.offset -= start.offset;
  step.attributes = vm::Attributes(draw);
}

std::vector<GeneratorUse> Draws::finish() {
  std::vector<GeneratorUse> uses;
  for (const auto& [generator, seed, offset, shared_over] : starts_) {
    OF_CHECK(generator->seed == seed && generator->offset - offset < kMostDraws, kReseeded);
    uses.push_back({generator, shared_over ? 0 : generator->offset - offset, shared_over});
  }
  rewind();
  return uses;
}

void Draws::rewind() {
  for (const auto& [generator, seed, offset, shared_over] : std::exchange(starts_, {})) {
    generator->seed = seed;
    generator->offset = offset;
  }
}

}  // namespace oneflow::graph
