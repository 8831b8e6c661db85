#pragma once

#include "oneflow/kernels/twister.h"

namespace oneflow::kernels::cpu {

// One thread's way to the words of a tape (kernels/twister.h). Reading in order is quickest.
class TapeReader {
 public:
  // `words` is how many the tape was taken for.
  TapeReader(const vm::Operand& tape, int64_t words)
      : states_(tape.as<const random::Twister>()),
        interval_(random::tape_interval(words)),
        twister_(states_[0]) {}

  const random::Twister& start() const { return states_[0]; }
  void read(uint32_t* out, int64_t first, int64_t count);
  // The values from `first` on of a draw by Recipe::kBernoulli.
  void read_flags(bool* out, int64_t first, int64_t count, double probability);

 private:
  const random::Twister* states_;
  int64_t interval_;
  random::Twister twister_;
  int64_t position_ = 0;
};

}  // namespace oneflow::kernels::cpu
