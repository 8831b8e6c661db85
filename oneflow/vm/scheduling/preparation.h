#pragma once

// Slow work that a launch will need, such as a compilation, done on a pool of threads.

#include <atomic>
#include <chrono>
#include <functional>
#include <future>
#include <memory>

namespace oneflow::vm {

// Tasks start in the order in which they were given.
void start_preparing(std::function<void()> task);
// The tasks that this thread gives while one of these exists are of no hurry, because a launch can
// do without them. They come after all others, and leave some threads free for those.
class OptionalWork {
 public:
  OptionalWork();
  OptionalWork(const OptionalWork&) = delete;
  OptionalWork& operator=(const OptionalWork&) = delete;
  ~OptionalWork();
};
// For a process that is about to exit: drops the tasks that have not started, and waits for the
// rest.
void stop_preparing();

template <class T>
class Prepared {
 public:
  Prepared() = default;
  explicit Prepared(std::function<T()> make) : state_(std::make_shared<State>(std::move(make))) {
    start_preparing([state = state_] { state->run_if_nobody_has(); });
  }

  bool has_begun() const { return state_ != nullptr; }
  bool is_ready() const { return is_ready_within(std::chrono::seconds(0)); }

  // Does the work on this thread if the pool has not got to it, and throws what that threw. It
  // calls `meanwhile` first, and then now and again while it waits.
  const T& get(const std::function<void()>& meanwhile) const {
    if (!is_ready()) meanwhile();
    state_->run_if_nobody_has();
    while (!is_ready_within(std::chrono::microseconds(500))) meanwhile();
    return state_->result.get();
  }

 private:
  struct State {
    explicit State(std::function<T()> make) : task(std::move(make)) {}
    void run_if_nobody_has() {
      if (!taken.exchange(true)) task();
    }

    std::packaged_task<T()> task;
    std::shared_future<T> result = task.get_future();
    std::atomic<bool> taken = false;
  };

  bool is_ready_within(std::chrono::microseconds time) const {
    return state_->result.wait_for(time) == std::future_status::ready;
  }

  std::shared_ptr<State> state_;
};

}  // namespace oneflow::vm
