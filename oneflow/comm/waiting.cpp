#include "oneflow/comm/waiting.h"

#include <algorithm>

#include "oneflow/device/host_program.h"

namespace oneflow::comm {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

Deadline deadline_after(milliseconds timeout) {
  return Deadline::clock::now() + std::clamp<milliseconds>(timeout, 0ms, std::chrono::years(100));
}

milliseconds time_until(Deadline deadline) {
  return std::max(std::chrono::ceil<milliseconds>(deadline - Deadline::clock::now()), 0ms);
}

double in_seconds(milliseconds duration) { return std::chrono::duration<double>(duration).count(); }

bool poll_until(std::span<pollfd> descriptors, Deadline deadline) {
  const milliseconds timeout = std::min<milliseconds>(time_until(deadline), 1h);
  return poll(descriptors.data(), descriptors.size(), static_cast<int>(timeout.count())) > 0;
}

bool wait_interruptibly(Deadline deadline, const std::function<bool(Deadline)>& wait) {
  while (true) {
    bool done = false;
    host_program().block([&] { done = wait(std::min(deadline, deadline_after(100ms))); });
    if (done) return true;
    host_program().check_interrupt();
    if (Deadline::clock::now() >= deadline) return false;
  }
}

}  // namespace oneflow::comm
