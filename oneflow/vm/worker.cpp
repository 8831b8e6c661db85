#include "oneflow/vm/worker.h"

#include <pthread.h>

#include <chrono>
#include <csignal>

#include "oneflow/common/logging.h"
#include "oneflow/vm/launch.h"
#include "oneflow/vm/virtual_machine.h"

namespace oneflow::vm {
namespace {

using std::chrono::steady_clock;

// Waking a thread costs more than several ops, so an idle one looks for work this long first.
constexpr auto kSpinTime = std::chrono::microseconds(100);
constexpr auto kReleasePollInterval = std::chrono::milliseconds(1);
// A wait for an instruction that has launched overshoots by at most this many instructions.
constexpr uint64_t kEventInterval = 64;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

// Signals meant for the program go to its own threads.
void block_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (int number : {SIGINT, SIGTERM, SIGHUP, SIGALRM, SIGCHLD}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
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
}

uint64_t Worker::push(Instruction&& instruction) {
  std::unique_lock guard(mutex_);
  if (!thread_.joinable() && !stopping_) thread_ = std::thread([this] { run(); });
  lifeline_ = instruction.lifeline;
  queue_.push_back(std::move(instruction));
  const bool wake = std::exchange(sleeping_, false);
  guard.unlock();
  const uint64_t index = submitted_.load(std::memory_order_relaxed) + 1;
  submitted_.store(index, std::memory_order_release);
  if (wake) wake_.notify_one();
  return index;
}

bool Worker::has_reached(uint64_t order) const {
  return current_order_ >= order || timeline_.launched() >= submitted();
}

void Worker::stop() {
  std::unique_lock guard(mutex_);
  stopping_ = true;
  guard.unlock();
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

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
  std::vector<Instruction> batch;
  uint64_t index = 0;
  while (take(batch)) {
    for (Instruction& instruction : batch) process(instruction, ++index);
    batch.clear();
  }
}

bool Worker::take(std::vector<Instruction>& batch) {
  const auto deadline = steady_clock::now() + kSpinTime;
  while (submitted() <= timeline_.launched() && steady_clock::now() < deadline) relax();

  std::unique_lock guard(mutex_);
  bool polling = true;
  while (queue_.empty() && !stopping_) {
    sleeping_ = true;
    if (releases_.empty() || !polling) {
      wake_.wait(guard);
    } else if (wake_.wait_for(guard, kReleasePollInterval) == std::cv_status::timeout) {
      guard.unlock();
      polling = attempt({}, [&] { releases_.free_finished(); }) == nullptr;
      guard.lock();
    }
  }
  sleeping_ = false;
  batch.swap(queue_);
  return !batch.empty();
}

void Worker::process(Instruction& instruction, uint64_t index) {
  current_order_.store(instruction.order, std::memory_order_release);
  bool add_event = false;
  if (!abandoned_) {
    OF_LOG(kLogInstructions, stream_->name(), " #", index, ' ', instruction);
    if (instruction.released != nullptr) {
      attempt({}, [&] { releases_.add(std::unique_ptr<Storage>(instruction.released)); });
    } else {
      launch(instruction, index);
      // What a copy stream does is always wanted by another stream.
      add_event = stream_->role() != StreamRole::kCompute || instruction.is(kRecordEvent);
    }
    add_event = add_event || index % kEventInterval == 0;
  }
  attempt(instruction.origin, [&] { timeline_.advance(index, add_event); });
}

void Worker::launch(Instruction& instruction, uint64_t index) {
  Launch launch(*this, instruction, index);
  const FaultRef fault = attempt(instruction.origin, [&] {
    for (const Position& wait : instruction.waits) {
      wait.worker->timeline().order_before(wait.index, *stream_);
    }
    // Another stream may have passed over the instruction that this one waited for.
    if (abandoned_) return;
    if (!releases_.empty()) releases_.free_finished();
    // The user can change the number of CPU threads at any time.
    if (!stream_->is_async()) stream_->activate();
    launch.run();
  });
  if (fault != nullptr) attempt(instruction.origin, [&] { launch.skip(fault); });
}

}  // namespace oneflow::vm
