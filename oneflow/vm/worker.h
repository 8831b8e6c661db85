#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "oneflow/vm/faults.h"
#include "oneflow/vm/instruction.h"
#include "oneflow/vm/releases.h"
#include "oneflow/vm/timeline.h"

namespace oneflow::vm {

class VirtualMachine;

// A stream's queue and the thread that launches it in order. The thread starts with the first
// instruction, sleeps when idle, and never calls into the host program.
class Worker {
 public:
  // `allocator` provides the kernels' scratch memory.
  Worker(VirtualMachine& machine, std::unique_ptr<Stream> stream, Allocator& allocator);
  ~Worker() { stop(); }

  // Returns the instruction's place in the stream. Never blocks.
  uint64_t push(Instruction&& instruction);
  uint64_t submitted() const { return submitted_.load(std::memory_order_acquire); }
  // Whether every instruction of this stream with a lower Instruction::order has launched.
  bool has_reached(uint64_t order) const;

  // From now on the queue is passed over without launching anything.
  void abandon() { abandoned_ = true; }
  // Ends the thread once the queue is empty.
  void stop();

  VirtualMachine& machine() { return machine_; }
  Stream& stream() { return *stream_; }
  Allocator& allocator() { return allocator_; }
  Timeline& timeline() { return timeline_; }
  Releases& releases() { return releases_; }
  CheckLedger* ledger() { return ledger_.get(); }
  bool communicates() const { return stream_->role() == StreamRole::kCollective; }
  // That of the latest instruction, for the submitting side.
  Lifeline* lifeline() const { return lifeline_; }

  // For VirtualMachine::throttle: until this many are submitted, the queue cannot be full.
  uint64_t next_throttle_check = 0;

 private:
  void run();
  bool take(std::vector<Instruction>& batch);
  void process(Instruction& instruction, uint64_t index);
  void launch(Instruction& instruction, uint64_t index);
  template <class Work>
  FaultRef attempt(const Origin& origin, Work work);

  VirtualMachine& machine_;
  std::unique_ptr<Stream> stream_;
  Allocator& allocator_;
  Timeline timeline_;
  Releases releases_;
  std::unique_ptr<CheckLedger> ledger_;
  std::atomic<uint64_t> current_order_ = 0;
  std::atomic<bool> abandoned_ = false;

  // What the submitting thread writes is kept off the cache lines above.
  alignas(64) std::atomic<uint64_t> submitted_ = 0;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Instruction> queue_;
  Lifeline* lifeline_ = nullptr;
  bool sleeping_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace oneflow::vm
