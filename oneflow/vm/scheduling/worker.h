#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <thread>

#include "oneflow/vm/errors/faults.h"
#include "oneflow/vm/instruction.h"
#include "oneflow/vm/scheduling/inbox.h"
#include "oneflow/vm/scheduling/releases.h"
#include "oneflow/vm/scheduling/timeline.h"

namespace oneflow::vm {

class Replay;
class VirtualMachine;
class WindowPass;

// A stream's queue and the thread that launches it in order. The thread starts with the first
// instruction, sleeps when idle, and never calls into the host program.
class Worker {
 public:
  // `allocator` provides the kernels' scratch memory.
  Worker(VirtualMachine& machine, std::unique_ptr<Stream> stream, Allocator& allocator);
  ~Worker();

  // Starts the thread if need be. It may throw, so it comes before anything counts on a push.
  void start();
  // Returns the instruction's place in the stream. Never blocks.
  uint64_t push(Instruction&& instruction);
  uint64_t submitted() const { return inbox_.submitted(); }
  // For the submitting side: somebody needs this instruction, so cuts the stream if it could still
  // be held back. See the note "Windows" in window_pass.h.
  void hurry(uint64_t index);
  // For the submitting side: the program asks for the device's results, and may wait for them.
  // Whether it has to depends on timing, on which the replay's runs must not.
  void note_wait() { program_has_waited_ = true; }
  // Whether every instruction of this stream with a lower Instruction::order has launched.
  bool has_reached(uint64_t order) const;

  // From now on the queue is passed over without launching anything.
  void abandon() { abandoned_ = true; }
  // Ends the thread once the queue is empty.
  void stop();

  // For the stream's own thread, before it launches past the replay or waits for another stream:
  // launches what has been deferred.
  void flush();
  void discard(std::vector<Operand> operands) { inbox_.discard(std::move(operands)); }
  // Whether a pass may change the order of instructions now. None of them counts as launched before
  // all have been, and a check cannot settle until it does.
  bool may_reorder() const;
  // Null if the stream has none, or it is switched off.
  Replay* replay();
  // Set for good if a deferred launch failed: nothing in the device's memory can be trusted then.
  FaultRef lost_work() const { return has_lost_work_ ? lost_work_ : nullptr; }

  VirtualMachine& machine() { return machine_; }
  Stream& stream() { return *stream_; }
  Allocator& allocator() { return allocator_; }
  Timeline& timeline() { return timeline_; }
  Releases& releases() { return releases_; }
  CheckLedger* ledger() { return ledger_.get(); }
  bool communicates() const { return stream_->role() == StreamRole::kCollective; }
  // That of the latest instruction, for the submitting side.
  AbortTracker* abort_tracker() const { return abort_tracker_; }

 private:
  void run();
  // Launches from the window. Returns how many more instructions it needs to see, at least 1.
  size_t work_through(Window& window, bool drain);
  // Returns how many more instructions the pass needs to see, or 0 once the front one can launch.
  size_t offer_to_pass(Window& window, bool drain);
  bool has_work_to_spare();
  void process(Instruction& instruction);
  void launch(Instruction& instruction, uint64_t index);
  void publish(const Origin& origin, bool add_event);
  template <class Work>
  FaultRef attempt(const Origin& origin, Work work);

  VirtualMachine& machine_;
  std::unique_ptr<Stream> stream_;
  Allocator& allocator_;
  Timeline timeline_;
  Releases releases_;
  std::unique_ptr<CheckLedger> ledger_;
  std::unique_ptr<WindowPass> pass_;
  std::unique_ptr<Replay> replay_;
  uint64_t processed_ = 0;
  uint64_t last_event_ = 0;
  // The instructions after the first of these places, up to the second, are out of order.
  uint64_t in_order_until_ = 0;
  uint64_t reordered_until_ = 0;
  uint64_t checks_in_order_ = 0;
  FaultRef lost_work_;
  std::atomic<bool> has_lost_work_ = false;
  std::atomic<uint64_t> current_order_ = 0;
  std::atomic<bool> abandoned_ = false;

  Inbox inbox_;
  AbortTracker* abort_tracker_ = nullptr;
  bool program_has_waited_ = false;
  bool stopping_ = false;
  std::thread thread_;

 public:
  // For VirtualMachine::throttle: until this many are submitted, the queue cannot be full.
  uint64_t next_throttle_check = 0;
};

}  // namespace oneflow::vm
