#include "oneflow/vm/scheduling/waits.h"

#include <chrono>
#include <thread>

#include "oneflow/vm/virtual_machine.h"

namespace oneflow::vm {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto kInterruptInterval = std::chrono::milliseconds(50);
constexpr auto kEagerTime = std::chrono::microseconds(200);
constexpr auto kEventPollInterval = std::chrono::microseconds(20);

// Waiting on a device's event cannot be interrupted, so this polls: eagerly at first, because a
// sleep takes longer than a small copy.
bool poll_for_a_while(Position position) {
  const auto start = Clock::now();
  while (!position.worker->timeline().poll_complete(position.index)) {
    const auto waited = Clock::now() - start;
    if (waited > kInterruptInterval) return false;
    if (waited > kEagerTime) std::this_thread::sleep_for(kEventPollInterval);
  }
  return true;
}

}  // namespace

bool known_complete(Position position) {
  return position.worker == nullptr || position.worker->timeline().completed() >= position.index;
}

void wait_interruptibly(const std::function<bool()>& try_wait) {
  bool done = false;
  while (true) {
    host_program().block([&] { done = try_wait(); });
    if (done) return;
    host_program().check_interrupt();
  }
}

void wait_launched(Position position) {
  Timeline& timeline = position.worker->timeline();
  if (timeline.launched() >= position.index) return;
  position.worker->hurry(position.index);
  wait_interruptibly(
      [&] { return timeline.wait_launched_for(position.index, kInterruptInterval); });
}

void wait_complete(Position position, bool interruptible) {
  if (known_complete(position)) return;
  OF_CHECK(!position.worker->machine().is_forked_child(), kUnfinishedAtFork);
  // The program submits nothing while it waits.
  for (const auto& worker : position.worker->machine().workers())
    worker->hurry(worker->submitted());
  Timeline& timeline = position.worker->timeline();
  if (!interruptible) return host_program().block([&] { timeline.wait_complete(position.index); });
  wait_complete_quietly(position);
}

void wait_complete_quietly(Position position) {
  wait_launched(position);
  if (!known_complete(position)) wait_interruptibly([&] { return poll_for_a_while(position); });
}

bool try_complete_alone(Position position) {
  Timeline& timeline = position.worker->timeline();
  if (timeline.launched() < position.index) position.worker->hurry(position.index);
  if (timeline.wait_launched_for(position.index, kInterruptInterval) && poll_for_a_while(position))
    return true;
  host_program().check_interrupt();
  return false;
}

void finish(Worker& worker) {
  if (worker.timeline().launched() < worker.submitted()) worker.hurry(worker.submitted());
  worker.timeline().wait_complete(worker.submitted());
}

bool is_finished_by_fork(Worker& worker) {
  return !worker.communicates() &&
         !(worker.stream().is_async() && worker.stream().role() == StreamRole::kCompute);
}

}  // namespace oneflow::vm
