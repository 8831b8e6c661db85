#pragma once

#include <chrono>
#include <functional>
#include <optional>

#include "oneflow/device/stream.h"

namespace oneflow::cuda {

// Measures the device's time for rival ways of doing one job. A library call can cost the host
// several times what its kernel takes, so a launch is timed as a graph of several copies, which is
// also how it will run when it is replayed.
class LaunchTimer {
 public:
  using Seconds = std::chrono::duration<double>;
  using Clock = std::function<Seconds()>;

  LaunchTimer(Stream& stream, const Clock& clock) : stream_(stream), clock_(clock) {}

  // The milliseconds that one launch takes; only a rough figure if it clearly loses to `to_beat`.
  // Empty if `launch` returns false or cannot be captured. It waits for what it has timed.
  std::optional<double> measure(const std::function<bool()>& launch, double to_beat);

 private:
  struct Timing {
    double milliseconds;
    bool is_paced_by_host;
  };

  Timing shortest_of(int samples, const std::function<void()>& work);

  Stream& stream_;
  const Clock& clock_;
  // The same for all rivals, so that each bears the same share of a graph's own cost.
  int copies_ = 0;
};

}  // namespace oneflow::cuda
