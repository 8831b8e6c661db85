#include "oneflow/vm/sites.h"

#include <bit>
#include <utility>

#include "oneflow/device/passer_by.h"
#include "oneflow/vm/signature.h"

namespace oneflow::vm {
namespace {

// A site forgets its ancestors after 64 / this many generations, or a loop that carries a value
// from one iteration to the next would never repeat one.
constexpr int kForgottenBits = 8;
// A site comes back if it does so within this many results, or this many backward passes.
constexpr uint64_t kLongestLoop = 8192;
constexpr uint32_t kMostIterationsInALoop = 4;
// Larger results are too few to shift much, and would take much room apart.
constexpr size_t kLargestSetApart = size_t{1} << 20;

}  // namespace

uint64_t Sites::site_of(const Instruction& instruction, size_t operand) const {
  const uint64_t work = hash_mix(hash_mix(instruction.kernel->id, operand),
                                 instruction.operands[operand].storage->bytes);
  const Storage* oldest = nullptr;
  for (const Operand& input : instruction.operands) {
    if (!input.present() || input.access == Access::kWrite || input.storage->data == nullptr)
      continue;
    if (oldest == nullptr || input.storage->created_in_call < oldest->created_in_call) {
      oldest = input.storage;
    }
  }
  if (oldest == nullptr) return hash_mix(work, latest_) | 1;
  const uint64_t parent = oldest->site != 0 ? oldest->site : hash_mix(0, oldest->data);
  return (parent << kForgottenBits ^ work) | 1;
}

Allocator::Owner Sites::bind(Storage& storage, uint64_t site) {
  latest_ = storage.site = site;
  storage.iteration = iteration_;
  sizes_ = hash_mix(sizes_, storage.bytes);
  Site& known = sites_.insert(site);
  // Between backward passes, a site that makes two results has only been used twice in one step.
  const bool is_training = iteration_ > 0 && binds_ - iteration_began_at_ <= kLongestLoop;
  if (known.alive++ > 0 && (!is_training || known.iteration != iteration_)) known.outlives = true;
  const uint64_t earlier = std::exchange(known.bound_at, ++binds_);
  const uint32_t iterations = iteration_ - std::exchange(known.iteration, iteration_);
  const bool recurs = earlier != 0 && (binds_ - earlier <= kLongestLoop ||
                                       (iterations > 0 && iterations <= kMostIterationsInALoop));
  recurrences_ = recurrences_ << 1 | uint64_t{recurs};
  if (recurs) return {known.outlives ? site : 0};
  const bool disturbs = std::popcount(recurrences_) > 32 && storage.bytes <= kLargestSetApart;
  return disturbs ? kPasserBy : Allocator::Owner{};
}

void Sites::release(const Storage& storage) {
  Site* known = storage.site != 0 ? sites_.find(storage.site) : nullptr;
  if (known == nullptr) return;
  // The site may have been forgotten and met again since.
  if (known->alive > 0) --known->alive;
  known->outlives =
      known->outlives || storage.iteration != iteration_ || !storage.other_uses.empty();
}

uint64_t Sites::end_iteration() {
  ++iteration_;
  iteration_began_at_ = binds_;
  return std::exchange(sizes_, 0);
}

}  // namespace oneflow::vm
