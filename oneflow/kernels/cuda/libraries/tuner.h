#pragma once

// Note: Autotuning.
//
// A library's heuristics rank the plans for a problem, and their first is often not the fastest.
// A problem starts with that plan. Once it recurs, the others are timed on its operands, and the
// winner is kept on disk, where later processes find it before their first launch. This is the one
// place where a kernel waits for the device.
//
// The layers of one step share problems, so a count of launches does not show that a problem will
// come again. It recurs when a launch comes back with the same addresses, which is also when replay
// would take the launch over. Until then its launches are provisional.
//
// A search repays only in a steady loop. So a problem has to recur with no new problem in between,
// and the more problems are waiting, the more often: each of them is then a smaller part of the
// job.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "oneflow/common/recurrence.h"
#include "oneflow/kernels/cuda/compilation/disk_cache.h"
#include "oneflow/kernels/cuda/libraries/launch_timer.h"
#include "oneflow/vm/kernel.h"
#include "oneflow/vm/replay/signature.h"

namespace oneflow::cuda {

class CudaStream;

// A launch's scratch block for plans. Trials share it with the real launch, so that they cannot
// use up the memory which that needs.
class Workspace {
 public:
  explicit Workspace(vm::KernelContext& context) : context_(context) {}
  // Null as long as nothing has been asked for.
  void* take(size_t bytes);

 private:
  vm::KernelContext& context_;
  void* block_ = nullptr;
  size_t bytes_ = 0;
};

// The plans that a library offers for one launch's problem, in an order that every process sees.
class Candidates {
 public:
  virtual ~Candidates() = default;

  // Bytes that tell the problem from the library's others.
  virtual std::string_view problem() const = 0;
  // A hash of the launch's addresses.
  virtual uint64_t addresses() const = 0;
  virtual int count() = 0;
  // Returns the plan's name, or nothing if it does not build or must not be used. The two functions
  // below apply to the plan that was built last. Names that agree up to their first underscore are
  // settings of one engine.
  virtual std::optional<std::string> build(int index) = 0;
  // Launches it, spoiling nothing that the real launch reads. False if it refuses the problem.
  virtual bool try_out() = 0;
  // Makes it the problem's plan.
  virtual void adopt() = 0;
};

template <class... Pointers>
uint64_t hash_addresses(Pointers... addresses) {
  uint64_t hash = 0;
  ((hash = vm::hash_mix(hash, addresses)), ...);
  return hash;
}

// How far one problem has come.
struct TuningState {
  // Its plan will not change.
  bool settled = true;
  // Until then, its launches since the latest new problem: how many, and with which addresses.
  uint64_t problems_then = 0;
  size_t launches = 0;
  std::unique_ptr<Histories> addresses;
};

// Tunes one library's problems on one stream.
class Tuner {
 public:
  using Seconds = LaunchTimer::Seconds;
  using Clock = LaunchTimer::Clock;

  // A problem is tuned at this launch with the same addresses,
  static constexpr size_t kSightings = 3;
  // or at this one if its addresses keep changing,
  static constexpr size_t kMostSightings = 256;
  // as long as fewer than this many problems are waiting.
  static constexpr size_t kProblemsOfALoop = 256;
  // A search ends after this many plans in a row that are no faster.
  static constexpr int kPatience = 12;
  // Tuning may take this long at a stretch, and earns that back at a share of the time that passes.
  static constexpr Seconds kAllowance{12};
  static constexpr double kShareOfTime = 0.01;

  // `platform` names everything besides the problem that decides which plan is the fastest.
  Tuner(DiskCache cache, std::string platform, Clock clock);
  // `library` is a name and a version.
  Tuner(CudaStream& stream, const std::string& library);

  // If not, a problem's plan depends on nothing but the problem.
  bool is_enabled() const { return enabled_; }
  // For a problem that is new to the process. Adopts the plan that is on disk, if there is one.
  TuningState start(Candidates& candidates);
  // Precedes each launch of a problem that is not settled, and may adopt another plan.
  void advance(vm::KernelContext& context, TuningState& state, Candidates& candidates);

 private:
  std::string key_of(const Candidates& candidates) const;
  bool recall(Candidates& candidates) const;
  bool recurs(TuningState& state, uint64_t addresses) const;
  bool has_time();
  void tune(Stream& stream, Candidates& candidates);

  bool enabled_;
  DiskCache cache_;
  std::string platform_;
  Clock clock_;
  Seconds credit_ = kAllowance;
  Seconds credited_at_;
  uint64_t problems_ = 0;  // that have been new to the process, and not on disk
  uint64_t settled_problems_ = 0;
};

}  // namespace oneflow::cuda
