#include "oneflow/parallel/shared_draw.h"

#include "oneflow/common/error.h"
#include "oneflow/parallel/world.h"
#include "oneflow/tensor/tracer.h"

namespace oneflow::parallel {

std::pair<uint64_t, uint64_t> state_on_first_rank(Placement placement, const Generator& generator,
                                                  const std::string& label) {
  std::pair<uint64_t, uint64_t> state;
  std::istringstream(hear_first(placement, label, concat(generator.seed, ' ', generator.offset))) >>
      state.first >> state.second;
  return state;
}

SharedDraw::SharedDraw(const char* op, const Dims& shape, Placement placement,
                       const GeneratorRef& generator, uint64_t stream)
    : generator_(generator != nullptr ? generator
                                      : default_generator(own_device(placement.type()))),
      own_seed_(generator_->seed),
      own_offset_(generator_->offset),
      first_offset_(own_offset_) {
  if (own_index(placement) < 0) return;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  uint64_t seed = own_seed_;
  if (Tracer* tracer = current_tracer()) {
    // The ranks hear from the first each time that the recorded step runs.
    tracer->on_shared_draws(generator_, &placement);
  } else {
    std::tie(seed, first_offset_) =
        state_on_first_rank(placement, *generator_,
                            concat("the random op ", op, " for a global tensor of shape ", shape));
  }
  generator_->seed = seed + stream * kGoldenRatio;
  generator_->offset = first_offset_;
}

SharedDraw::~SharedDraw() {
  if (Tracer* tracer = current_tracer()) tracer->on_shared_draws(generator_, nullptr);
  // A rank without a shard has drawn nothing, and an op takes one offset.
  generator_->offset = own_offset_ + std::max<uint64_t>(generator_->offset - first_offset_, 1);
  generator_->seed = own_seed_;
}

}  // namespace oneflow::parallel
