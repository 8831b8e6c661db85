#pragma once

// What global tensors do, for those who want to show or count it.

#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

#include "oneflow/parallel/spread.h"

namespace oneflow::parallel {

// Every rank sees every event, just after its instructions have been submitted.
struct Event {
  bool is_boxing;
  std::string_view name;  // of the op, or of the boxing step
  std::span<const Description> inputs;
  std::span<const Description> outputs;
  int64_t bytes_sent = 0;  // by this rank; a collective counts as its ring algorithm sends
};

using Observer = std::function<void(const Event&)>;

// Returns the one before. It may be empty.
Observer set_observer(Observer observer);
bool is_observed();
void report(const Event& event);

}  // namespace oneflow::parallel
