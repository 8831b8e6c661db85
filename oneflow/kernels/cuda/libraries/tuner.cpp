#include "oneflow/kernels/cuda/libraries/tuner.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>
#include <utility>

#include "oneflow/common/logging.h"
#include "oneflow/device/cuda/stream.h"
#include "oneflow/device/logical_gpus.h"
#include "oneflow/vm/profiling/counters.h"

namespace oneflow::cuda {
namespace {

// The usual time for one problem. Loading a single plan's kernels can take longer, so the first few
// plans get more.
constexpr Tuner::Seconds kTimePerProblem{0.1};
constexpr Tuner::Seconds kTimeForFirstPlans{1};
constexpr int kFirstPlans = 8;
// A smaller gain is within the noise, and the heuristics' order decides.
constexpr double kClearWin = 0.99;
// An engine's first setting is about its best, so its others are not tried if it is this far
// behind.
constexpr double kHopelessEngine = 1.25;

vm::Counter tuned_problems("autotune.problems_tuned");
vm::Counter recalled_problems("autotune.problems_recalled");
vm::Counter timed_plans("autotune.plans_timed");

std::string platform_of(const CudaStream& stream, const std::string& library) {
  cudaDeviceProp gpu{};
  check(cudaGetDeviceProperties(&gpu, hardware_index(stream.device().index)), "query the device");
  return concat(library, " on ", gpu.name, " with ", gpu.multiProcessorCount, " multiprocessors");
}

Tuner::Seconds steady_time() { return std::chrono::steady_clock::now().time_since_epoch(); }

// What is stored for a problem. The name shows whether the index still means the same plan.
std::string record_of(int index, const std::string& name) { return concat(index, ' ', name); }

}  // namespace

// Blocks last as long as the launch, so they grow in large steps.
void* Workspace::take(size_t bytes) {
  if (bytes > bytes_) {
    const size_t size = std::max(bytes, 2 * bytes_);
    block_ = context_.scratch(size);
    bytes_ = size;
  }
  return block_;
}

Tuner::Tuner(DiskCache cache, std::string platform, Clock clock)
    : enabled_(env_flag("ONEFLOW_AUTOTUNE", true)),
      cache_(std::move(cache)),
      platform_(std::move(platform)),
      clock_(std::move(clock)),
      credited_at_(clock_()) {}

Tuner::Tuner(CudaStream& stream, const std::string& library)
    : Tuner(DiskCache::from_environment("plans"), platform_of(stream, library), steady_time) {}

TuningState Tuner::start(Candidates& candidates) {
  TuningState state;
  state.settled = !enabled_ || recall(candidates);
  if (!state.settled) ++problems_;
  return state;
}

bool Tuner::recurs(TuningState& state, uint64_t addresses) const {
  if (std::exchange(state.problems_then, problems_) != problems_ || !state.addresses) {
    state.launches = 0;
    state.addresses = std::make_unique<Histories>(kMostSightings);
  }
  const size_t loops = 1 + (problems_ - settled_problems_) / kProblemsOfALoop;
  const size_t patience = loops * loops;
  if (++state.launches >= kMostSightings * patience) return true;
  return state.addresses->note(addresses).sightings >= kSightings * patience;
}

void Tuner::advance(vm::KernelContext& context, TuningState& state, Candidates& candidates) {
  // A deferred launch may put its plan into a graph, so that plan has to stay.
  if (!context.deferred) {
    context.provisional = true;
    if (!recurs(state, candidates.addresses())) return;
    // Another rank may have been quicker.
    if (!recall(candidates) && has_time()) tune(context.stream, candidates);
  }
  state = {};
  ++settled_problems_;
}

std::string Tuner::key_of(const Candidates& candidates) const {
  return (platform_ + '\n').append(candidates.problem());
}

bool Tuner::recall(Candidates& candidates) const {
  const std::optional<std::string> record = cache_.find(key_of(candidates));
  if (!record) return false;
  int index = -1;
  std::from_chars(record->data(), record->data() + record->size(), index);
  try {
    if (index < 0 || index >= candidates.count()) return false;
    const std::optional<std::string> name = candidates.build(index);
    if (!name || record_of(index, *name) != *record) return false;
  } catch (const Error& error) {
    OF_LOG(kLogSetup, "cannot build the stored plan ", *record, ": ", error.what());
    return false;
  }
  candidates.adopt();
  recalled_problems.add();
  return true;
}

bool Tuner::has_time() {
  const Seconds now = clock_();
  credit_ = std::min(credit_ + kShareOfTime * (now - std::exchange(credited_at_, now)), kAllowance);
  return credit_ > Seconds::zero();
}

void Tuner::tune(Stream& stream, Candidates& candidates) {
  // The work ahead in the stream is not the tuner's to pay for.
  stream.record(false)->synchronize();
  const Seconds began = clock_();
  LaunchTimer timer(stream, clock_);
  double best = std::numeric_limits<double>::infinity();
  std::string winner;
  std::map<std::string, double> engines;  // the best time of each
  int timed = 0;
  int timed_at_best = 0;
  const auto may_go_on = [&] {
    return timed - timed_at_best < kPatience &&
           clock_() - began < (timed < kFirstPlans ? kTimeForFirstPlans : kTimePerProblem);
  };
  for (int index = 0; may_go_on(); ++index) {
    try {
      if (index >= candidates.count()) break;
      const std::optional<std::string> name = candidates.build(index);
      if (!name) continue;
      const std::string engine = name->substr(0, name->find('_'));
      if (engines.contains(engine) && engines[engine] > kHopelessEngine * best) continue;
      const std::optional<double> time = timer.measure([&] { return candidates.try_out(); }, best);
      if (!time) continue;
      OF_LOG(kLogSetup, "plan ", index, ", ", *name, ", takes ", *time * 1000, " us");
      ++timed;
      double& own = engines.try_emplace(engine, *time).first->second;
      own = std::min(own, *time);
      if (*time >= kClearWin * best) continue;
      candidates.adopt();
      best = *time;
      timed_at_best = timed;
      winner = record_of(index, *name);
    } catch (const Error& error) {
      OF_LOG(kLogSetup, "plan ", index, " cannot be timed: ", error.what());
      if (error.kind() != ErrorKind::kOutOfMemory) continue;
      // The best so far stays, but a process with more room may find a better one.
      winner.clear();
      break;
    }
  }
  if (!winner.empty()) cache_.store(key_of(candidates), winner);
  const Seconds spent = clock_() - began;
  credit_ -= spent;
  tuned_problems.add();
  timed_plans.add(timed);
  OF_LOG(kLogSetup, "timed ", timed, " plans in ", spent.count(), " s, and stored '", winner, "'");
}

}  // namespace oneflow::cuda
