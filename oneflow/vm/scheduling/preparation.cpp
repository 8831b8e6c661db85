#include "oneflow/vm/scheduling/preparation.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "oneflow/common/logging.h"

namespace oneflow::vm {
namespace {

// The program's thread and the stream's need a core each.
int most_threads() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  return std::clamp(CPU_COUNT(&cores) - 2, 1, 12);
}

thread_local bool is_optional = false;

class Pool {
 public:
  static Pool& get() {
    static Pool& pool = *new Pool();
    return pool;
  }

  void add(std::function<void()> task) {
    const std::lock_guard guard(mutex_);
    if (stopped_) return;
    (is_optional ? optional_tasks_ : tasks_).push_back(std::move(task));
    changed_.notify_one();
    // All the threads start at once, so that their number does not creep up over a long run.
    try {
      for (; threads_ < most_threads_; ++threads_) std::thread([this] { work(); }).detach();
    } catch (const std::system_error& error) {
      // Whoever needs a task's result then runs it.
      OF_LOG(kLogSetup, "cannot start a thread to prepare launches: ", error.what());
    }
  }

  void stop() {
    std::unique_lock guard(mutex_);
    stopped_ = true;
    tasks_.clear();
    optional_tasks_.clear();
    finished_.wait(guard, [this] { return running_ == 0; });
  }

 private:
  // The thread inherits the signal mask of the stream's thread that started it.
  void work() {
    pthread_setname_np(pthread_self(), "preparing");
    std::unique_lock guard(mutex_);
    while (true) {
      changed_.wait(guard, [this] {
        return !tasks_.empty() || (!optional_tasks_.empty() && running_ < most_for_optional_work_);
      });
      auto& queue = tasks_.empty() ? optional_tasks_ : tasks_;
      std::function<void()> task = std::move(queue.front());
      queue.pop_front();
      ++running_;
      guard.unlock();
      std::exchange(task, nullptr)();
      guard.lock();
      --running_;
      finished_.notify_all();
    }
  }

  const int most_threads_ = most_threads();
  const int most_for_optional_work_ = std::max(most_threads_ - 4, 3);
  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable finished_;
  std::deque<std::function<void()>> tasks_;
  std::deque<std::function<void()>> optional_tasks_;
  int threads_ = 0;
  int running_ = 0;
  bool stopped_ = false;
};

}  // namespace

void start_preparing(std::function<void()> task) { Pool::get().add(std::move(task)); }

OptionalWork::OptionalWork() { is_optional = true; }
OptionalWork::~OptionalWork() { is_optional = false; }

void stop_preparing() { Pool::get().stop(); }

}  // namespace oneflow::vm
