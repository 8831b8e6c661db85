#include "oneflow/vm/replay/replay.h"

#include <algorithm>
#include <bit>

#include "oneflow/common/logging.h"
#include "oneflow/device/caching_allocator.h"

#include "oneflow/vm/profiling/counters.h"
#include "oneflow/vm/profiling/profiler.h"
#include "oneflow/vm/scheduling/worker.h"
#include "oneflow/vm/virtual_machine.h"

namespace oneflow::vm {
namespace {

using profiler::PlainReason;

// A shorter run launches as quickly without a graph.
constexpr size_t kShortestGraph = 3;
// Every graph costs as much as a few launches.
constexpr size_t kShortestRun = 16;
constexpr uint64_t kEndOdds = 24;
// After a wait, runs end at the powers of two between these.
constexpr uint64_t kFirstEarlyEnd = 4;
constexpr uint64_t kLastEarlyEnd = 32;

constexpr int kSightingsBeforeCapture = 2;

Counter replayed_launches("replay.launches_in_graphs");
Counter launched_graphs("replay.graphs_launched");
Counter captured_graphs("replay.graphs_captured");
Counter refused_graphs("replay.captures_failed");
Counter branches_captured("replay.branches_captured");
Counter new_launches("replay.launches_new");
Counter plain_launches("replay.launches_repeated_plainly");

}  // namespace

// Gives the kernel the scratch blocks that it had the first time.
class Replay::RepeatedLaunch final : public KernelContext {
 public:
  RepeatedLaunch(Worker& worker, const Deferred& launch, bool capturing)
      : KernelContext(worker.stream(), launch.instruction.operands, launch.instruction.attributes),
        allocator_(worker.allocator()),
        usual_(launch.scratch.get()),
        capturing_(capturing) {
    guard = launch.guard;
    deferred = true;
  }

  void run(const KernelSpec& kernel) {
    find_kernel(stream.device().type, kernel)(*this);
    if (unusual_.empty()) return;
    stream.record(false)->synchronize();
    for (const auto& [block, bytes] : unusual_) allocator_.free(block, bytes);
  }

  void* scratch(size_t bytes) override {
    if (usual_ != nullptr && taken_ < usual_->size() && bytes <= (*usual_)[taken_].bytes) {
      return (*usual_)[taken_++].address;
    }
    // A library has changed its plan. The stream's free blocks are no use, because the later
    // launches of the run may need what they hold.
    OF_CHECK(!capturing_, "a kernel asked for other scratch memory than before");
    return unusual_.emplace_back(ScratchBlock{allocator_.allocate(bytes, nullptr), bytes}).address;
  }

  bool was_unusual() const { return !unusual_.empty(); }

 private:
  Allocator& allocator_;
  const std::vector<ScratchBlock>* usual_;
  bool capturing_;
  size_t taken_ = 0;
  std::vector<ScratchBlock> unusual_;
};

void Replay::set_quarantine(bool on) {
  if (auto* cache = dynamic_cast<CachingAllocator*>(&worker_.allocator())) {
    cache->set_quarantine(&worker_.stream(), on);
  }
}

void Replay::end_iteration() {
  set_quarantine(false);
  recurrence_.end_iteration();
  Allocator& allocator = worker_.allocator();
  if (auto* cache = dynamic_cast<CachingAllocator*>(&allocator)) cache->end_iteration();
  if (!trimmer_.is_due_after_iteration(sites_.end_iteration(), allocator.stats().reserved)) return;
  // Giving memory back waits for the whole device, and a collective there may be waiting for a peer
  // that needs this stream's later work.
  for (const auto& other : worker_.machine().workers()) {
    if (other->communicates() && other->stream().is_async()) return;
  }
  worker_.flush();
  allocator.empty_cache();
}

void Replay::describe(const Instruction& instruction, bool guarded) {
  latest_.clear();
  latest_.add(uint64_t{instruction.kernel->id} << 1 | uint64_t{guarded});
  for (const uint64_t word : instruction.attributes.words()) latest_.add(word);
  for (const Operand& operand : instruction.operands) {
    latest_.add(uint64_t{operand.present()} | static_cast<uint64_t>(operand.access) << 8 |
                static_cast<uint64_t>(operand.dtype) << 16 |
                static_cast<uint64_t>(operand.rank()) << 24);
    latest_.add(reinterpret_cast<uintptr_t>(operand.data));
    for (const int64_t size : operand.shape) latest_.add(size);
    for (const int64_t stride : operand.strides) latest_.add(stride);
  }
}

bool Replay::is_free(const std::vector<ScratchBlock>& scratch) {
  Allocator& allocator = worker_.allocator();
  const auto busy = std::ranges::find_if_not(scratch, [&](const ScratchBlock& block) {
    return allocator.allocate_at(block.address, block.bytes, &worker_.stream());
  });
  for (auto block = scratch.begin(); block != busy; ++block) {
    allocator.free(block->address, block->bytes);
  }
  return busy == scratch.end();
}

bool Replay::defer(Instruction& instruction, uint64_t guard) {
  const uint64_t count = ++launches_since_wait_;
  describe(instruction, guard != 0);
  KnownLaunch* known = launches_.find(latest_);
  why_declined_ = PlainReason::kFirstSighting;
  if (known == nullptr || recurrence_.is_passing(known->history)) return false;
  why_declined_ = PlainReason::kScratchInUse;
  const KnownLaunch found = *known;
  if (guard != 0 && run_guard_ != 0 && guard != run_guard_) worker_.flush();

  // This comes first, so that the scratch blocks cannot go back to the system once they are free.
  std::atomic<bool>& deferring = worker_.stream().defers_launches;
  deferring = true;
  if (found.scratch != nullptr && !is_free(*found.scratch)) {
    deferring = !run_.empty();
    return false;
  }
  Deferred& launch = run_.emplace_back(Deferred{{}, guard, found.scratch});
  launch.instruction.kernel = instruction.kernel;
  launch.instruction.attributes = instruction.attributes;
  launch.instruction.origin = instruction.origin;
  launch.instruction.order = instruction.order;
  launch.instruction.operands = std::move(instruction.operands);
  run_ids_.add(found.id);
  run_guard_ |= guard;
  due_ = run_.size() >= kMostLaunchesInAGraph ||
         (count >= kFirstEarlyEnd && count <= kLastEarlyEnd && std::has_single_bit(count)) ||
         (run_.size() >= kShortestRun && (latest_.hash() >> 32) % kEndOdds == 0);
  return true;
}

void Replay::remember(const std::vector<ScratchBlock>& scratch) {
  new_launches.add();
  KnownLaunch& known = launches_.insert(latest_, latest_.size());
  if (known.id == 0) recurrence_.is_passing(known.history);
  known.id = ++last_id_;
  known.scratch = scratch.empty() ? nullptr : std::make_shared<std::vector<ScratchBlock>>(scratch);
}

void Replay::launch() {
  credit_ = std::min(credit_ + run_.size(), kMaxCredit);
  Graph* graph = find_graph();
  if (graph == nullptr) {
    plain_launches.add(run_.size());
    launch_plainly();
    return;
  }
  profiler::LaunchScope span(worker_.stream(), &run_.front().instruction, PlainReason::kInGraph);
  for (size_t i = 1; span.is_recorded() && i < run_.size(); ++i) span.add(run_[i].instruction);
  if (run_guard_ != 0) arm_guard();
  graph->launch();
  launched_graphs.add();
  replayed_launches.add(run_.size());
}

void Replay::clear() {
  for (Deferred& launch : run_) worker_.discard(std::move(launch.instruction.operands));
  run_.clear();
  run_ids_.clear();
  run_guard_ = 0;
  due_ = false;
  worker_.stream().defers_launches = false;
}

Graph* Replay::find_graph() {
  const auto none = [&](PlainReason reason) {
    why_plain_ = reason;
    return nullptr;
  };
  if (run_.size() < kShortestGraph) return none(PlainReason::kRunTooShort);
  if (profiler::wants_plain_launch(run_.front().instruction)) return none(PlainReason::kAskedFor);
  if (KnownRun* known = graphs_.find(run_ids_)) {
    known->used_at = last_id_;
    if (known->refused) return none(PlainReason::kCaptureFailed);
    if (known->graph != nullptr && !known->graph->is_stale()) return known->graph.get();
  }
  int& sightings = sightings_.insert(run_ids_.hash());
  sightings = std::min(sightings + 1, kSightingsBeforeCapture);
  if (sightings < kSightingsBeforeCapture) return none(PlainReason::kRunSeenOnce);
  if (credit_ < kCapturePrice * run_.size()) return none(PlainReason::kOutOfCredit);
  if (!worker_.stream().begin_capture()) return none(PlainReason::kCapturePutOff);
  credit_ -= kCapturePrice * run_.size();

  std::unique_ptr<Graph> graph = capture();
  (graph != nullptr ? captured_graphs : refused_graphs).add();
  graphs_.forget_while(
      [&](const KnownRun& old) { return last_id_ - old.used_at > kGraphLifetime; });
  KnownRun& known = graphs_.insert(run_ids_, run_.size());
  known.used_at = last_id_;
  known.refused = graph == nullptr;
  known.graph = std::move(graph);
  return known.refused ? none(PlainReason::kCaptureFailed) : known.graph.get();
}

std::vector<Footprint> Replay::footprints() const {
  std::vector<Footprint> all;
  for (const Deferred& launch : run_) {
    Footprint& footprint = all.emplace_back();
    for (const Operand& operand : launch.instruction.operands) footprint.add(operand);
    if (launch.scratch == nullptr) continue;
    for (const auto& [block, bytes] : *launch.scratch) footprint.add(block, bytes, true);
  }
  return all;
}

std::unique_ptr<Graph> Replay::capture() {
  bool whole = true;
  try {
    const Branches branches = find_branches(footprints());
    for (size_t i = 0; i < run_.size(); ++i) {
      const std::vector<size_t>& earlier = branches[i];
      if (i > 0 && (earlier.empty() || earlier.front() != i - 1)) branches_captured.add();
      worker_.stream().capture_after(earlier);
      run(run_[i], true);
    }
  } catch (const std::exception& error) {
    OF_LOG(kLogSetup, "a run of launches cannot be captured: ", error.what());
    whole = false;
  }
  std::unique_ptr<Graph> graph = worker_.stream().end_capture();
  return whole ? std::move(graph) : nullptr;
}

void Replay::launch_plainly() {
  for (const Deferred& launch : run_) {
    const profiler::LaunchScope span(worker_.stream(), &launch.instruction, why_plain_);
    run(launch, false);
  }
}

void Replay::run(const Deferred& launch, bool capturing) {
  RepeatedLaunch context(worker_, launch, capturing);
  context.run(*launch.instruction.kernel);
  // What is remembered of scratch memory is out of date.
  if (context.was_unusual()) launches_ = decltype(launches_)(kLaunchCapacity);
}

void Replay::arm_guard() {
  // Only a check changes which slots have failed.
  const uint64_t newest_check = worker_.ledger()->newest();
  if (armed_guard_ == run_guard_ && armed_after_check_ == newest_check) return;
  const Deferred launch{{}, run_guard_, nullptr};
  RepeatedLaunch(worker_, launch, false).run(kArmGuard);
  armed_guard_ = run_guard_;
  armed_after_check_ = newest_check;
}

}  // namespace oneflow::vm
