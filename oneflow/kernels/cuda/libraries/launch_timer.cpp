#include "oneflow/kernels/cuda/libraries/launch_timer.h"

#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

namespace oneflow::cuda {
namespace {

// In milliseconds: what its events add to a plain launch, and how long a graph should run.
constexpr double kEventDelay = 0.004;
constexpr double kGraphDuration = 0.1;
// Most rivals lose by more than this, and a few launches show it.
constexpr double kClearLoss = 1.1;
// The host keeps the device busy if a launch takes the device this many times as long.
constexpr double kHostMargin = 1.5;
constexpr int kMostCopies = 16;
constexpr int kRoughSamples = 2;
constexpr int kSamples = 3;

// Ends a capture that has begun, whatever `work` does.
std::unique_ptr<Graph> capture(Stream& stream, const std::function<void()>& work) {
  try {
    work();
  } catch (...) {
    stream.end_capture();
    throw;
  }
  return stream.end_capture();
}

}  // namespace

std::optional<double> LaunchTimer::measure(const std::function<bool()>& launch, double to_beat) {
  bool accepted = true;
  const auto launch_once = [&] { accepted = accepted && launch(); };
  const auto [rough, is_paced_by_host] = shortest_of(kRoughSamples, launch_once);
  if (!accepted) return std::nullopt;
  if (!is_paced_by_host && rough > kClearLoss * to_beat + kEventDelay) return rough;

  if (copies_ == 0) {
    copies_ = static_cast<int>(std::clamp<double>(kGraphDuration / rough, 1, kMostCopies));
  }
  std::function<void()> work = [&] {
    for (int copy = 0; copy < copies_; ++copy) launch_once();
  };
  std::unique_ptr<Graph> graph;
  if (stream_.begin_capture()) {
    graph = capture(stream_, work);
    if (graph == nullptr) return std::nullopt;
    work = [&] { graph->launch(); };
  }
  // A graph of one long launch would only measure the same again.
  if (copies_ == 1 && !is_paced_by_host) return accepted ? std::optional(rough) : std::nullopt;
  const auto each_of = [&](int samples) {
    return shortest_of(samples, work).milliseconds / copies_;
  };
  double time = is_paced_by_host ? each_of(1) : 0;
  if (time <= kClearLoss * to_beat) time = each_of(kSamples);
  return accepted ? std::optional(time) : std::nullopt;
}

// A first, untimed run loads the kernels, and keeps the device busy while the host gets ahead.
LaunchTimer::Timing LaunchTimer::shortest_of(int samples, const std::function<void()>& work) {
  std::vector<std::shared_ptr<Event>> marks;
  Seconds host = Seconds::max();
  for (int run = 0; run <= samples; ++run) {
    const Seconds began = clock_();
    work();
    marks.push_back(stream_.record(true));
    if (run > 0) host = std::min(host, clock_() - began);
  }
  marks.back()->synchronize();
  double shortest = std::numeric_limits<double>::infinity();
  for (int run = 1; run <= samples; ++run) {
    shortest = std::min(shortest, marks[run]->milliseconds_since(*marks[run - 1]));
  }
  return {shortest, shortest < kHostMargin * 1000 * host.count()};
}

}  // namespace oneflow::cuda
