#pragma once

// Note: Replay.
//
// A kernel's launch is a function of its attributes and its operands' shapes and addresses. The
// first time that a stream meets these, it launches the kernel and remembers them, with the scratch
// blocks that it took. When they come again, the VM does all its own work at once (binding, health,
// release) and defers only the kernel. A run of deferred launches that has been seen before is
// captured, and from then on launched as one graph.
//
// So there is nothing to invalidate. What differs from last time, be it a learning rate, a random
// offset, a new input or a branch, is new: it launches plainly, between the graphs on either side.
// Runs end where a launch's hash says so, which puts the ends in the same places after any such
// disturbance. A launch that only comes back for a while, as attention at one length does in each
// layer, stays plain too: it would make its whole run as short-lived as itself.
//
// The device starts on a run only when that ends. After the program has waited it may have
// nothing to do, so the runs that follow start short, and double in length.

#include <memory>
#include <vector>

#include "oneflow/common/lru_cache.h"
#include "oneflow/vm/instruction.h"
#include "oneflow/vm/profiling/lane.h"
#include "oneflow/vm/replay/branches.h"
#include "oneflow/vm/replay/cache_trimmer.h"
#include "oneflow/vm/replay/signature.h"
#include "oneflow/vm/replay/sites.h"

namespace oneflow::vm {

// Sets what the guarded kernels of the stream's graphs test, from KernelContext::guard. Their
// checks take other slots each time, so the slots cannot be a part of the graph.
inline constexpr KernelSpec kArmGuard{"ArmGuard"};

struct ScratchBlock {
  void* address;
  size_t bytes;
};

// The deferred launches and the graphs of one stream. Only its thread uses it.
class Replay {
 public:
  explicit Replay(Worker& worker) : worker_(worker) {}

  Sites& sites() { return sites_; }
  CacheTrimmer& trimmer() { return trimmer_; }
  void begin_backward() { set_quarantine(true); }
  void end_iteration();
  void note_wait() { launches_since_wait_ = 0; }

  // The instruction's memory is bound. If the launch is a known one, takes over its operands, which
  // stay where they are until the next launch().
  bool defer(Instruction& instruction, uint64_t guard);
  // Notes that the launch which defer() has just declined ran with this scratch memory.
  void remember(const std::vector<ScratchBlock>& scratch);
  profiler::PlainReason why_declined() const { return why_declined_; }

  // Whether the run of deferred launches has reached its end.
  bool is_due() const { return due_; }
  Origin first_origin() const { return run_.empty() ? Origin{} : run_.front().instruction.origin; }
  // Launches the run, and then forgets it.
  void launch();
  void clear();

 private:
  struct KnownLaunch {
    uint64_t id = 0;  // never given twice
    History history;
    std::shared_ptr<const std::vector<ScratchBlock>> scratch;
  };
  struct Deferred {
    Instruction instruction;
    uint64_t guard;
    std::shared_ptr<const std::vector<ScratchBlock>> scratch;
  };
  struct KnownRun {
    std::unique_ptr<Graph> graph;
    bool refused = false;  // capturing it failed
    uint64_t used_at = 0;  // last_id_ at that time
  };
  class RepeatedLaunch;

  void set_quarantine(bool on);
  void describe(const Instruction& instruction, bool guarded);
  bool is_free(const std::vector<ScratchBlock>& scratch);
  // Null if the run has to launch plainly, and then `why_plain_` says why.
  Graph* find_graph();
  std::vector<Footprint> footprints() const;
  std::unique_ptr<Graph> capture();
  void launch_plainly();
  void run(const Deferred& launch, bool capturing);
  void arm_guard();

  // In words of signature, and in launches.
  static constexpr size_t kLaunchCapacity = size_t{1} << 21;
  static constexpr size_t kRunCapacity = size_t{1} << 16;
  static constexpr size_t kGraphCapacity = size_t{1} << 14;
  // A graph takes tens of KiB in the driver. After this many new launches, those of a graph that
  // has not been used have most likely been forgotten, and then it cannot be found again.
  static constexpr uint64_t kGraphLifetime = uint64_t{1} << 16;
  // Capturing a launch uses up the credit that this many deferred ones earn, so a program whose
  // runs come back only once or twice spends little on graphs that it will not use.
  static constexpr size_t kCapturePrice = 16;
  static constexpr size_t kMaxCredit = kCapturePrice * kGraphCapacity;

  Worker& worker_;
  Sites sites_;
  CacheTrimmer trimmer_;
  LruCache<Signature, KnownLaunch, Signature::Hash> launches_{kLaunchCapacity};
  LruCache<uint64_t, int> sightings_{kRunCapacity};  // by a run's hash
  LruCache<Signature, KnownRun, Signature::Hash> graphs_{kGraphCapacity};
  uint64_t last_id_ = 0;
  Recurrence recurrence_;
  size_t credit_ = kMaxCredit;

  Signature latest_;  // of the launch that defer() saw last
  std::vector<Deferred> run_;
  Signature run_ids_;
  uint64_t run_guard_ = 0;
  bool due_ = false;
  uint64_t launches_since_wait_ = 0;
  profiler::PlainReason why_declined_{};
  profiler::PlainReason why_plain_{};

  uint64_t armed_guard_ = 0;
  uint64_t armed_after_check_ = 0;
};

}  // namespace oneflow::vm
