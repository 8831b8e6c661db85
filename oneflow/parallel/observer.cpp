#include "oneflow/parallel/observer.h"

#include <utility>

namespace oneflow::parallel {
namespace {

int64_t total_sent = 0;

Observer& current() {
  static auto& observer = *new Observer();
  return observer;
}

}  // namespace

Observer set_observer(Observer observer) { return std::exchange(current(), std::move(observer)); }

bool is_observed() { return current() != nullptr; }

void report(const Event& event) {
  total_sent += event.bytes_sent;
  // It may replace itself.
  if (const Observer observer = current()) observer(event);
}

int64_t bytes_sent() { return total_sent; }

}  // namespace oneflow::parallel
