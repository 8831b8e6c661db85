#include "oneflow/parallel/observer.h"

#include <utility>

namespace oneflow::parallel {
namespace {

Observer& current() {
  static auto& observer = *new Observer();
  return observer;
}

}  // namespace

Observer set_observer(Observer observer) { return std::exchange(current(), std::move(observer)); }

bool is_observed() { return current() != nullptr; }

void report(const Event& event) {
  // It may replace itself.
  if (const Observer observer = current()) observer(event);
}

}  // namespace oneflow::parallel
