#pragma once

#include <utility>

namespace oneflow::ops {

// While one lasts, this thread's ops choose among their forms by their arguments alone, and not by
// what ran before. It is for work that will be run again, and must then save the same tensors.
class SameChoices {
 public:
  SameChoices() = default;
  SameChoices(const SameChoices&) = delete;
  SameChoices& operator=(const SameChoices&) = delete;
  ~SameChoices() { needed_ = outer_; }

  static bool are_needed() { return needed_; }

 private:
  static inline thread_local bool needed_ = false;
  bool outer_ = std::exchange(needed_, true);
};

}  // namespace oneflow::ops
