#include "oneflow/parallel/shared_draw.h"

#include "oneflow/common/error.h"
#include "oneflow/parallel/world.h"
#include "oneflow/tensor/generator_state.h"
#include "oneflow/tensor/tape.h"
#include "oneflow/tensor/tracer.h"

namespace oneflow::parallel {

Generator generator_on_first_rank(Placement placement, Generator& generator,
                                  const std::string& label) {
  Generator first = generator;
  restore_state(first, hear_first(placement, label, save_state(generator)));
  return first;
}

SharedDraw::SharedDraw(const char* op, const Dims& shape, Placement placement,
                       const GeneratorRef& generator, std::optional<uint64_t> stream)
    : generator_(generator != nullptr ? generator
                                      : default_generator(own_device(placement.type()))),
      own_(*generator_),
      first_(own_) {
  Tracer* tracer = current_tracer();
  if (tracer == nullptr && own_.twister != nullptr) {
    settled_twister(own_);
    first_ = own_;
  }
  if (own_index(placement) >= 0 && tracer != nullptr) {
    // The ranks hear from the first each time that the recorded step runs.
    tracer->on_shared_draws(generator_, &placement);
  } else if (own_index(placement) >= 0) {
    first_ = generator_on_first_rank(
        placement, own_, concat("the random op ", op, " for a global tensor of shape ", shape));
  }
  *generator_ = first_;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  if (stream && first_.twister != nullptr) branch_.emplace(*stream + 1);
  if (stream && first_.twister == nullptr) generator_->seed += *stream * kGoldenRatio;
}

SharedDraw::~SharedDraw() {
  if (Tracer* tracer = current_tracer()) tracer->on_shared_draws(generator_, nullptr);
  uint64_t distance =
      generator_->offset - first_.offset + (generator_->words_taken - first_.words_taken);
  if (own_.twister != nullptr && first_.twister != nullptr && !branch_ &&
      *own_.twister == *first_.twister) {
    generator_->seed = own_.seed;
    return;
  }
  // A rank without a shard has drawn nothing.
  if (distance == 0 && own_.twister == nullptr) distance = 1;
  if (distance == 0 && branch_) distance = TapeRequest::kBranchWords;
  *generator_ = own_;
  generator_->offset += distance;
}

}  // namespace oneflow::parallel
