#include "oneflow/device/cpu/cpu_stream.h"

#include <omp.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <set>

#include "oneflow/common/error.h"

namespace oneflow {
namespace {

constexpr int kMaxThreads = 1024;

std::atomic<int> chosen_threads = 0;
std::atomic<bool> one_thread_only = false;

class CpuEvent final : public Event {
 public:
  bool done() override { return true; }
  void synchronize() override {}
  double milliseconds_since(Event& start) override {
    return std::chrono::duration<double, std::milli>(time_ - dynamic_cast<CpuEvent&>(start).time_)
        .count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

int default_thread_count() {
  cpu_set_t allowed;
  if (std::getenv("OMP_NUM_THREADS") != nullptr ||
      sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return omp_get_max_threads();
  }
  std::set<int> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream siblings(
        concat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"));
    int first_sibling = 0;
    cores.insert(siblings >> first_sibling ? first_sibling : cpu);
  }
  return static_cast<int>(cores.size());
}

}  // namespace

void CpuStream::activate() { omp_set_num_threads(cpu_thread_count()); }

std::shared_ptr<Event> CpuStream::record(bool /*timing*/) { return std::make_shared<CpuEvent>(); }

int cpu_thread_count() {
  if (one_thread_only) return 1;
  if (chosen_threads == 0) chosen_threads = default_thread_count();
  return chosen_threads;
}

void set_cpu_thread_count(int count) {
  OF_CHECK(count >= 1 && count <= kMaxThreads, "the number of threads must be from 1 to ",
           kMaxThreads, ", but is ", count);
  chosen_threads = count;
}

void use_one_cpu_thread_from_now_on() { one_thread_only = true; }

}  // namespace oneflow
