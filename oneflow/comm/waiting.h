#pragma once

#include <poll.h>

#include <chrono>
#include <functional>
#include <span>

namespace oneflow::comm {

using Deadline = std::chrono::steady_clock::time_point;

// A timeout too long for the clock is as good as none.
Deadline deadline_after(std::chrono::milliseconds timeout);
// Zero once the deadline has passed.
std::chrono::milliseconds time_until(Deadline deadline);
double in_seconds(std::chrono::milliseconds duration);

// Returns whether any descriptor is ready. It may return early.
bool poll_until(std::span<pollfd> descriptors, Deadline deadline);

// For the user's threads: repeats `wait` with near deadlines until it returns true, or returns
// false at `deadline`. The program's other threads run meanwhile, and Ctrl-C throws.
bool wait_interruptibly(Deadline deadline, const std::function<bool(Deadline)>& wait);

}  // namespace oneflow::comm
