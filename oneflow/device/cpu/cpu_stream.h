#pragma once

#include "oneflow/device/stream.h"

namespace oneflow {

// Its kernels run on the launching thread and that thread's OpenMP team.
class CpuStream final : public Stream {
 public:
  explicit CpuStream(StreamRole stream_role = StreamRole::kCompute)
      : Stream(Device{}, stream_role) {}

  bool is_async() const override { return false; }
  void activate() override;
  std::shared_ptr<Event> record(bool timing) override;
  void wait(Event& event) override { event.synchronize(); }
};

// How many threads a CPU kernel uses: by default OMP_NUM_THREADS, or one per physical core.
int cpu_thread_count();
void set_cpu_thread_count(int count);
// For a forked child, in which OpenMP's threads are gone and starting a team would hang.
void use_one_cpu_thread_from_now_on();

}  // namespace oneflow
