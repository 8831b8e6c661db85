#include "oneflow/vm/scheduling/worker.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <system_error>
#include <utility>

#include "oneflow/common/logging.h"
#include "oneflow/device/direct_allocator.h"
#include "oneflow/vm/replay/replay.h"
#include "oneflow/vm/scheduling/dry_run.h"
#include "oneflow/vm/scheduling/launch.h"
#include "oneflow/vm/scheduling/window_pass.h"
#include "oneflow/vm/virtual_machine.h"

namespace oneflow::vm {
namespace {

constexpr auto kReleasePollInterval = std::chrono::milliseconds(1);
// A wait for an instruction that has launched overshoots by about this many instructions at most.
constexpr uint64_t kEventInterval = 64;
// How many instructions may follow one whose launch is deferred.
constexpr uint64_t kMaxDeferredSpan = 512;
constexpr uint64_t kMaxReorderedSpan = 256;
// A thread that holds work back takes more in batches, to spare the submitting thread's lock.
constexpr size_t kBatch = 16;

// Signals meant for the program go to its own threads.
void block_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (int number : {SIGINT, SIGTERM, SIGHUP, SIGALRM, SIGCHLD}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

bool has_kernel(const Instruction& instruction) {
  return instruction.released == nullptr && !instruction.is(kAbsorbed) &&
         !instruction.is(kEndIteration);
}

}  // namespace

Worker::Worker(VirtualMachine& machine, std::unique_ptr<Stream> stream, Allocator& allocator)
    : machine_(machine),
      stream_(std::move(stream)),
      allocator_(allocator),
      timeline_(*stream_),
      releases_(*this, machine.held_host_bytes()) {
  if (FaultBoard* board = stream_->fault_board()) {
    ledger_ = std::make_unique<CheckLedger>(*board, timeline_, machine.faults());
  }
  // A deferred launch needs its blocks to outlast their release.
  if (stream_->can_capture() && !wants_direct_allocator())
    replay_ = std::make_unique<Replay>(*this);
}

Worker::~Worker() { stop(); }

void Worker::start() {
  if (thread_.joinable() || stopping_) return;
  try {
    thread_ = std::thread([this] { run(); });
  } catch (const std::system_error& error) {
    fail(ErrorKind::kRuntime, "cannot start a thread for the stream ", stream_->name(), " (",
         error.what(), "). Raise the limit on processes or on virtual memory");
  }
}

uint64_t Worker::push(Instruction&& instruction) {
  abort_tracker_ = instruction.abort_tracker;
  instruction.follows_wait = std::exchange(program_has_waited_, false);
  const bool is_event = instruction.records_event();
  const uint64_t index = inbox_.push(std::move(instruction));
  if (is_event) hurry(index);
  return index;
}

void Worker::hurry(uint64_t index) {
  if (stream_->role() == StreamRole::kCompute && index > inbox_.last_cut() &&
      submitted() - index <= 2 * kLongestView + kBatch + kMaxDeferredSpan + kMaxReorderedSpan) {
    inbox_.cut();
  }
}

bool Worker::has_reached(uint64_t order) const {
  return (current_order_ >= order && !stream_->defers_launches) ||
         timeline_.launched() >= submitted();
}

void Worker::stop() {
  stopping_ = true;
  inbox_.close();
  if (thread_.joinable()) thread_.join();
}

Replay* Worker::replay() { return pass_switches().replay ? replay_.get() : nullptr; }

template <class Work>
FaultRef Worker::attempt(const Origin& origin, Work work) {
  try {
    work();
    return nullptr;
  } catch (const Error& error) {
    return machine_.faults().add(error, origin);
  } catch (const std::bad_alloc&) {
    return machine_.faults().add({ErrorKind::kOutOfMemory, "cpu is out of memory"}, origin);
  } catch (const std::exception& error) {
    return machine_.faults().add({ErrorKind::kRuntime, error.what()}, origin);
  }
}

void Worker::run() {
  block_signals();
  pthread_setname_np(pthread_self(), stream_->name().c_str());
  attempt({}, [&] { stream_->activate(); });
  if (stream_->role() == StreamRole::kCompute)
    attempt({}, [&] { pass_ = make_window_pass(*this); });

  Window window;
  DryRunner dry_runner(*stream_, window, inbox_);
  if (stream_->role() == StreamRole::kCompute) stream_->dry_run_ahead = std::ref(dry_runner);
  size_t wanted = 1;
  bool polling = true;
  while (true) {
    const bool holding = window.front < window.instructions.size() || stream_->defers_launches;
    std::optional<std::chrono::microseconds> patience;
    if (holding) {
      patience = machine_.options().idle_time;
    } else if (polling && !releases_.empty()) {
      patience = kReleasePollInterval;
    }
    const Inbox::Delivery delivery =
        inbox_.take(window, holding ? std::max(wanted, kBatch) : 1, patience);
    if (holding && delivery == Inbox::Delivery::kTimedOut && has_work_to_spare()) continue;
    const bool idle = delivery != Inbox::Delivery::kWork;
    wanted = work_through(window, idle);
    if (delivery == Inbox::Delivery::kClosed) return;
    polling = !idle || attempt({}, [&] { releases_.free_finished(); }) == nullptr;
  }
}

size_t Worker::work_through(Window& window, bool drain) {
  for (;; ++window.front) {
    while (!window.cuts.empty() && window.cuts.front() <= processed_) {
      window.cuts.pop_front();
      flush();
    }
    if (window.front == window.instructions.size()) break;
    if (const size_t wanted = offer_to_pass(window, drain)) return wanted;
    process(window.instructions[window.front]);
  }
  if (drain) flush();
  return 1;
}

size_t Worker::offer_to_pass(Window& window, bool drain) {
  const size_t available = window.instructions.size() - window.front;
  const size_t longest =
      window.cuts.empty() ? kLongestView : std::min(kLongestView, window.cuts.front() - processed_);
  Instruction& front = window.instructions[window.front];
  size_t view = std::min(kLookahead, longest);
  while (pass_ != nullptr && has_kernel(front) && !abandoned_ && pass_switches().fusion &&
         pass_->may_rewrite(front)) {
    if (available < view && !drain) return view - available;
    WindowPass::Outcome outcome;
    try {
      outcome = pass_->rewrite(*this, {&front, std::min(view, available)}, view < longest);
    } catch (const std::exception& error) {
      OF_LOG(kLogSetup, "not fusing ", front.kernel->name, ": ", error.what());
    }
    if (outcome.wants_longer_view) {
      view = longest;
      continue;
    }
    if (outcome.reordered == 0) break;
    if (processed_ >= reordered_until_) {
      in_order_until_ = processed_;
      checks_in_order_ = ledger_ != nullptr ? ledger_->newest() : 0;
    }
    reordered_until_ = std::max(reordered_until_, processed_ + outcome.reordered);
    view = std::min(kLookahead, longest);
  }
  return 0;
}

bool Worker::may_reorder() const {
  return processed_ >= reordered_until_ ||
         (processed_ - in_order_until_ < kMaxReorderedSpan &&
          (ledger_ == nullptr || ledger_->newest() - checks_in_order_ < FaultBoard::kSlots / 4));
}

// While the device is this far behind, holding instructions back costs it nothing.
bool Worker::has_work_to_spare() {
  const uint64_t launched = timeline_.launched();
  if (!stream_->is_async() || launched < 2 * kEventInterval || abandoned_ ||
      machine_.is_short_of_memory()) {
    return false;
  }
  bool is_behind = false;
  attempt({}, [&] { is_behind = !timeline_.poll_complete(launched - 2 * kEventInterval); });
  return is_behind;
}

void Worker::process(Instruction& instruction) {
  current_order_.store(instruction.order, std::memory_order_release);
  const uint64_t index = processed_ + 1;
  bool add_event = false;
  if (!abandoned_) {
    const Backlog::Stopwatch stopwatch(machine_.backlog(), instruction);
    OF_LOG(kLogInstructions, stream_->name(), " #", index, ' ', instruction);
    if (instruction.follows_wait && replay_ != nullptr) replay_->note_wait();
    if (instruction.released != nullptr) {
      if (replay_ != nullptr) replay_->sites().release(*instruction.released);
      attempt({}, [&] {
        inbox_.discard(releases_.add(std::unique_ptr<Storage>(instruction.released)));
      });
    } else if (instruction.is(kEndIteration)) {
      if (replay() != nullptr) attempt({}, [&] { replay_->end_iteration(); });
    } else if (has_kernel(instruction)) {
      launch(instruction, index);
      // What a copy stream does is always wanted by another stream.
      add_event = stream_->role() != StreamRole::kCompute || instruction.records_event();
    }
  }
  discard(std::move(instruction.operands));
  processed_ = index;
  if (!stream_->defers_launches) {
    publish(instruction.origin, add_event);
  } else if (replay_->is_due() || index - timeline_.launched() >= kMaxDeferredSpan ||
             machine_.is_short_of_memory()) {
    flush();
  }
}

void Worker::publish(const Origin& origin, bool add_event) {
  const uint64_t index = processed_ < reordered_until_ ? in_order_until_ : processed_;
  add_event = !abandoned_ && (add_event || index - last_event_ >= kEventInterval);
  if (add_event) last_event_ = index;
  attempt(origin, [&] { timeline_.advance(index, add_event); });
}

void Worker::flush() {
  if (!stream_->defers_launches) return;
  const Origin origin = replay_->first_origin();
  const FaultRef fault = abandoned_ ? nullptr : attempt(origin, [&] { replay_->launch(); });
  replay_->clear();
  if (fault != nullptr && !has_lost_work_) {
    lost_work_ = fault;
    has_lost_work_ = true;
    machine_.note_lost_work();
  }
  publish(origin, false);
}

void Worker::launch(Instruction& instruction, uint64_t index) {
  Launch launch(*this, instruction, index);
  bool undone = false;
  const FaultRef fault = attempt(instruction.origin, [&] {
    if (!instruction.waits.empty()) flush();
    for (const Position& wait : instruction.waits) {
      wait.worker->timeline().order_before(wait.index, *stream_);
    }
    // Another stream may have passed over the instruction that this one waited for.
    if (abandoned_) return;
    if (!releases_.empty()) releases_.free_finished();
    // The user can change the number of CPU threads at any time.
    if (!stream_->is_async()) stream_->activate();
    try {
      launch.run();
    } catch (const std::exception&) {
      if (pass_ == nullptr || !launch.failed_to_bind()) throw;
      launch.unbind();
      undone = pass_->undo(instruction);
      if (!undone) throw;
    }
  });
  if (undone) return this->launch(instruction, index);
  if (fault == nullptr) return;
  attempt(instruction.origin, [&] {
    launch.skip(fault);
    if (fault->error.kind() != ErrorKind::kOutOfMemory) return;
    const bool to_host = stream_->role() == StreamRole::kDeviceToHost;
    machine_.holders().note_shortage(fault, to_host ? Device{} : stream_->device(),
                                     instruction.order);
  });
}

}  // namespace oneflow::vm
