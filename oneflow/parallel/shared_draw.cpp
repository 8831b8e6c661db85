#include "oneflow/parallel/shared_draw.h"

#include "oneflow/common/error.h"
#include "oneflow/parallel/world.h"

namespace oneflow::parallel {

SharedDraw::SharedDraw(Placement placement, GeneratorRef generator, uint64_t stream)
    : generator_(generator != nullptr ? std::move(generator)
                                      : default_generator(own_device(placement.type()))),
      own_seed_(generator_->seed),
      own_offset_(generator_->offset),
      first_offset_(own_offset_) {
  if (own_index(placement) < 0) return;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  uint64_t seed = 0;
  std::istringstream(hear_first(placement, "a random op on a global tensor",
                                concat(own_seed_, ' ', own_offset_))) >>
      seed >> first_offset_;
  generator_->seed = seed + stream * kGoldenRatio;
  generator_->offset = first_offset_;
}

SharedDraw::~SharedDraw() {
  // A rank without a shard has drawn nothing, and an op takes one offset.
  generator_->offset = own_offset_ + std::max<uint64_t>(generator_->offset - first_offset_, 1);
  generator_->seed = own_seed_;
}

}  // namespace oneflow::parallel
