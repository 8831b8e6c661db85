#include "oneflow/tensor/generator_state.h"

#include <algorithm>

#include "oneflow/tensor/tape.h"
#include "oneflow/tensor/tracer.h"

namespace oneflow {
namespace {

using random::Twister;

struct PhiloxState {
  uint64_t seed;
  uint64_t offset;
};

struct TwisterState {
  uint64_t seed;
  int32_t unused_words_plus_one;
  int32_t is_seeded;
  uint64_t used_words;  // but 0 before the first draw
  uint64_t block[Twister::kWords];
  uint64_t offset;  // 0 outside a trace. PyTorch writes 0 here and does not read it.
  double spare;
  uint64_t unused;
  int32_t has_spare;
  uint32_t unused_too[3];
};
static_assert(sizeof(TwisterState) == 5056);

template <class State>
std::string to_bytes(const State& state) {
  return {reinterpret_cast<const char*>(&state), sizeof(State)};
}

template <class State>
State from_bytes(std::string_view bytes) {
  State state;
  bytes.copy(reinterpret_cast<char*>(&state), sizeof(State));
  return state;
}

}  // namespace

std::string save_state(Generator& generator) {
  if (generator.twister == nullptr) return to_bytes(PhiloxState{generator.seed, generator.offset});
  const bool settles = generator.offset != 0 && current_tracer() == nullptr;
  const Twister& twister = settles ? settled_twister(generator) : *generator.twister;
  TwisterState state{};
  state.seed = generator.seed;
  state.unused_words_plus_one = Twister::kWords - twister.used + 1;
  state.is_seeded = 1;
  state.used_words = twister.is_fresh ? 0 : twister.used;
  std::ranges::copy(twister.block, state.block);
  state.offset = generator.offset;
  state.spare = twister.spare;
  state.has_spare = twister.has_spare ? 1 : 0;
  return to_bytes(state);
}

void restore_state(Generator& generator, std::string_view bytes) {
  if (bytes.size() == sizeof(PhiloxState)) {
    const auto state = from_bytes<PhiloxState>(bytes);
    generator.seed = state.seed;
    generator.offset = state.offset;
    generator.twister = nullptr;
    return;
  }
  const bool on_cpu = generator.device.is_cpu();
  OF_CHECK(on_cpu && bytes.size() == sizeof(TwisterState), "the state of a '",
           generator.device.type_name(), "' generator has ",
           on_cpu ? sizeof(TwisterState) : sizeof(PhiloxState), " bytes, not ", bytes.size(),
           ". Pass what get_state() gave for that kind of device");
  const auto state = from_bytes<TwisterState>(bytes);
  OF_CHECK(state.is_seeded != 0 && state.unused_words_plus_one > 0 &&
               state.unused_words_plus_one <= Twister::kWords &&
               state.used_words <= Twister::kWords,
           "the generator's state is damaged: it is no state of a Mersenne Twister");
  auto twister = std::make_shared<Twister>();
  std::ranges::transform(state.block, twister->block.begin(),
                         [](uint64_t word) { return static_cast<uint32_t>(word); });
  twister->used = Twister::kWords + 1 - state.unused_words_plus_one;
  twister->is_fresh = state.used_words == 0;
  twister->has_spare = state.has_spare != 0;
  twister->spare = twister->has_spare ? state.spare : 0;
  generator.seed = state.seed;
  generator.offset = current_tracer() != nullptr ? state.offset : 0;
  generator.twister = std::move(twister);
}

}  // namespace oneflow
