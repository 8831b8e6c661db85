#include "oneflow/vm/virtual_machine.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "oneflow/common/chains.h"
#include "oneflow/common/logging.h"
#include "oneflow/device/cpu/cpu_stream.h"
#include "oneflow/vm/access.h"
#include "oneflow/vm/foreign_kernels.h"
#include "oneflow/vm/profiling/profiler.h"
#include "oneflow/vm/scheduling/launch.h"
#include "oneflow/vm/scheduling/pins.h"
#include "oneflow/vm/scheduling/preparation.h"
#include "oneflow/vm/scheduling/waits.h"

namespace oneflow::vm {
namespace {

constexpr auto kPollInterval = std::chrono::microseconds(200);

// The streams that this thread's op must have launched on when it returns: see foreign_kernels.h.
thread_local std::set<Worker*> to_hand_over;

// A lender may hold borrowed memory itself.
struct Loan {
  std::shared_ptr<void> lender;
  ~Loan() {
    if (lender != nullptr) drop_link(std::move(lender));
  }
};

// Visits the instructions that must be complete before the storage is accessed in this way.
template <class Visitor>
void for_each_conflict(const Storage& storage, Access access, Visitor visit) {
  if (access != Access::kRead) {
    storage.for_each_use(visit);
  } else if (storage.last_write.worker != nullptr) {
    visit(storage.last_write);
  }
}

bool is_idle(const Storage& storage, Access access) {
  bool idle = true;
  for_each_conflict(storage, access, [&](Position use) { idle = idle && known_complete(use); });
  return idle;
}

std::optional<Position> first_conflict(const Storage& storage, Access access) {
  std::optional<Position> found;
  for_each_conflict(storage, access, [&](Position use) {
    if (!found && !known_complete(use)) found = use;
  });
  return found;
}

// A kernel that is given another GPU's memory ruins its context, or reads it unnoticed as a peer.
void check_reachable(const Storage& storage, const Stream& stream) {
  const Device device = stream.device();
  OF_CHECK(storage.device == device || storage.device.is_cpu() || device.is_cpu() ||
               stream.role() == StreamRole::kHostToDevice,
           "expected all tensors to be on the same device, but found ", device, " and ",
           storage.device);
}

void keep_latest(std::vector<Position>& positions, Position position) {
  for (Position& known : positions) {
    if (known.worker != position.worker) continue;
    known.index = std::max(known.index, position.index);
    return;
  }
  positions.push_back(position);
}

// The compute streams, other than `worker`, on which foreign kernels may be using the operands.
std::vector<Worker*> foreign_users(Worker& worker, const Instruction& instruction) {
  std::vector<Worker*> users;
  for (const Operand& operand : instruction.operands) {
    if (!operand.present() || !is_exposed(*operand.storage)) continue;
    Worker* compute = compute_worker(worker.machine(), operand.storage->device);
    if (compute == nullptr) continue;
    if (foreign_access().keeps_handle) to_hand_over.insert(compute);
    if (compute != &worker && std::ranges::count(users, compute) == 0) users.push_back(compute);
  }
  return users;
}

}  // namespace

VirtualMachine::VirtualMachine(std::unique_ptr<Stream> host_stream, Allocator& host_allocator,
                               Options options)
    : options_(options) {
  add_stream(std::move(host_stream), host_allocator);
}

VirtualMachine::~VirtualMachine() {
  undo_log_.clear();
  for (const auto& worker : workers()) worker->stop();
  for (const auto& worker : workers()) finish(*worker);
  reclaim_before(next_order_);
}

Worker& VirtualMachine::add_stream(std::unique_ptr<Stream> stream, Allocator& allocator) {
  OF_CHECK(count_ < kMaxStreams, "a process has at most ", kMaxStreams, " streams");
  workers_[count_] = std::make_unique<Worker>(*this, std::move(stream), allocator);
  return *workers_[count_++];
}

StorageRef VirtualMachine::make_storage(Device device, Allocator& allocator, size_t bytes) {
  try {
    allocator.promise(bytes);
  } catch (const Error& error) {
    fail_naming_holders(error, device);
  }
  auto storage = std::make_unique<Storage>();
  storage->device = device;
  storage->bytes = bytes;
  storage->allocator = &allocator;
  storage->created_in_call = current_call();
  if (bytes < Holders::kSmallest) return adopt(std::move(storage));
  const uint32_t slot = holders_.add(device, bytes, next_order_);
  return {storage.release(), [this, slot](Storage* dropped) {
            holders_.remove(slot, next_order_);
            release(std::unique_ptr<Storage>(dropped));
          }};
}

void VirtualMachine::fail_naming_holders(const Error& error, Device device) {
  if (error.kind() != ErrorKind::kOutOfMemory) throw error;
  late_errors_.raise_shortage_on(device);
  fail(error.kind(), error.what(), holders_.describe(device, next_order_));
}

StorageRef VirtualMachine::borrow_storage(Device device, void* data, size_t bytes,
                                          std::shared_ptr<void> lender) {
  auto storage = std::make_unique<Storage>();
  storage->device = device;
  storage->bytes = bytes;
  storage->data = data;
  storage->lender = std::move(lender);
  storage->address_taken = true;
  return adopt(std::move(storage));
}

StorageRef VirtualMachine::adopt(std::unique_ptr<Storage> storage) {
  return {storage.release(),
          [this](Storage* dropped) { release(std::unique_ptr<Storage>(dropped)); }};
}

void* VirtualMachine::bind_now(Storage& storage) {
  OF_ASSERT(storage.device.is_cpu() && storage.home == nullptr);
  if (storage.bytes == 0) return nullptr;
  try {
    storage.data = allocate(*storage.allocator, storage.bytes, nullptr, next_order_);
  } catch (const Error& error) {
    fail_naming_holders(error, storage.device);
  }
  return storage.data;
}

void VirtualMachine::release(std::unique_ptr<Storage> storage) {
  if (Pins* pins = Pins::of(*storage)) return pins->keep(adopt(std::move(storage)));
  // Ops on borrowed memory are complete when they return. The lender is dropped last, because that
  // may run any code.
  const Loan loan{std::move(storage->lender)};
  if (storage->allocator != nullptr) storage->allocator->retract(storage->bytes);
  if (forked_child_) {
    if (storage->allocator == &host_worker().allocator()) free_memory(*storage);
    return;
  }
  // Host memory and memory that was never bound do not belong to a stream's pool.
  if (storage->home == nullptr || (storage->device.is_cpu() && is_idle(*storage, Access::kWrite))) {
    free_memory(*storage);
    return;
  }
  std::erase_if(storage->other_uses, known_complete);
  if (is_exposed(*storage) && storage->allocator != nullptr) {
    Worker* compute = compute_worker(*this, storage->device);
    if (compute != storage->home) keep_latest(storage->other_uses, add_fence(*compute));
  }
  if (storage->device.is_cpu()) held_host_bytes_ += storage->bytes;
  Instruction instruction;
  instruction.kernel = &kReleaseTensor;
  instruction.order = storage->release_order = next_order_++;
  // It may have been inherited, with a home whose thread is the parent's.
  if (restarted_ && storage->device.is_cpu() && !storage->home->communicates())
    storage->home = &host_worker();
  Worker& home = *storage->home;
  instruction.released = storage.release();
  home.push(std::move(instruction));
}

void VirtualMachine::throttle(Worker& worker) {
  if (foreign_access().keeps_handle) {
    for (Worker* compute : std::exchange(to_hand_over, {})) hand_over(*compute);
  }
  const uint64_t submitted = worker.submitted();
  // The worker's progress is on a cache line that it keeps writing, so look at it only now and
  // then.
  if (submitted >= worker.next_throttle_check) {
    const uint64_t limit = options_.max_queued_instructions;
    if (submitted - worker.timeline().launched() >= limit)
      wait_launched({&worker, submitted - limit / 2});
    worker.next_throttle_check = worker.timeline().launched() + limit;
  }
  if (held_host_bytes_.load(std::memory_order_relaxed) > options_.max_held_host_bytes &&
      !forked_child_) {
    wait_interruptibly([&] {
      std::this_thread::sleep_for(kPollInterval);
      return held_host_bytes_ <= options_.max_held_host_bytes || late_errors_.is_a_stream_broken();
    });
  }
}

bool VirtualMachine::can_run_inline(Worker& worker, const Instruction& instruction) const {
  if (!instruction.kernel->traits.light || worker.stream().is_async()) return false;
  return std::all_of(
      instruction.operands.begin(), instruction.operands.end(), [&](const Operand& operand) {
        return !operand.present() || (operand.numel() <= options_.max_inline_elements &&
                                      is_idle(*operand.storage, operand.access));
      });
}

void VirtualMachine::wait_for_turn(Worker& worker, const Instruction& instruction) {
  if (forked_child_ || can_run_inline(worker, instruction)) return;
  std::vector<Position> ahead{{&worker, worker.submitted()}};
  for (const Operand& operand : instruction.operands) {
    if (!operand.present()) continue;
    for_each_conflict(*operand.storage, operand.access,
                      [&](Position use) { keep_latest(ahead, use); });
  }
  for (Position position : ahead) wait_complete(position);
}

Position VirtualMachine::submit(Worker& worker, Instruction&& instruction) {
  for (const Operand& operand : instruction.operands) {
    OF_CHECK(!may_write(operand) || !operand.storage->read_only,
             "the tensor shares read-only memory, so it cannot be changed in place. Use a clone()");
    if (operand.present()) check_reachable(*operand.storage, worker.stream());
  }
  const std::vector<Worker*> foreign = foreign_users(worker, instruction);
  for (Worker* compute : foreign) keep_latest(instruction.waits, add_fence(*compute));
  instruction.order = next_order_++;
  if (forked_child_ || can_run_inline(worker, instruction)) {
    instruction.origin = current_origin(false);
    OF_LOG(kLogInstructions, worker.stream().name(), " inline ", instruction);
    if (forked_child_) {
      for (const Operand& operand : instruction.operands) {
        OF_CHECK(!operand.present() || is_idle(*operand.storage, operand.access),
                 kUnfinishedAtFork);
      }
      worker.stream().activate();
    }
    Launch(worker, instruction, 0).run();
    return {};
  }
  worker.start();
  // It releases the host memory that another stream was the first to use.
  host_worker().start();
  instruction.origin = current_origin(true);
  if (profiler::is_on()) profiler::note_submission(worker.stream(), instruction);
  const Position position{&worker, worker.submitted() + 1};
  for (const Operand& operand : instruction.operands) {
    if (operand.present()) track(position, operand, instruction.waits);
  }
  for (const Position& wait : instruction.waits) wait.worker->hurry(wait.index);
  if (worker.stream().role() == StreamRole::kDeviceToHost) {
    if (Worker* compute = compute_worker(*this, worker.stream().device())) compute->note_wait();
  }
  if (instruction.kernel->traits.checks_indices) late_errors_.note_check(position);
  if (&worker == &host_worker()) backlog_.add(position, instruction);
  worker.push(std::move(instruction));
  // A collective may take as long as a peer likes, so only a use of its result waits for it.
  for (Worker* compute : foreign) {
    if (!worker.communicates()) add_fence(*compute, {position});
  }
  return position;
}

void VirtualMachine::track(Position position, const Operand& operand,
                           std::vector<Position>& waits) {
  Storage& storage = *operand.storage;
  Access access = operand.access;
  if (storage.home == nullptr) {
    storage.home = storage.device == position.worker->stream().device() || !storage.device.is_cpu()
                       ? position.worker
                       : &host_worker();
    // Binding the memory changes the storage as a write does.
    if (storage.data == nullptr) access = Access::kWrite;
  }
  for_each_conflict(storage, access, [&](Position use) {
    if (use.worker != position.worker && !known_complete(use)) keep_latest(waits, use);
  });
  if (access != Access::kRead) {
    // Whoever follows this write also follows all that it waited for.
    storage.last_write = position;
    storage.home_use = {};
    storage.other_uses.clear();
  }
  if (position.worker == storage.home) {
    storage.home_use = position;
    // This read follows the collective that wrote it, so the release need not wait for that.
    if (const Position written = storage.last_write; !storage.other_uses.empty()) {
      std::erase_if(storage.other_uses, [&](Position use) {
        return use.worker == written.worker && use.index == written.index &&
               use.worker->communicates();
      });
    }
  } else {
    keep_latest(storage.other_uses, position);
  }
}

void VirtualMachine::wait_for(Storage& storage, Access access) {
  if (!is_idle(storage, access)) {
    std::vector<Position> conflicts;
    for_each_conflict(storage, access, [&](Position use) { conflicts.push_back(use); });
    for (Position use : conflicts) wait_complete(use);
    // Other threads may have submitted more meanwhile. They cannot during this second wait.
    while (const std::optional<Position> use = first_conflict(storage, access))
      try_complete_alone(*use);
  }
  late_errors_.raise_for(storage);
}

void VirtualMachine::wait_for_results(Position position, std::span<const Operand> operands) {
  wait_complete(position, false);
  for (const Operand& operand : operands) {
    if (may_write(operand)) wait_for(*operand.storage, Access::kRead);
  }
}

void VirtualMachine::wait_for(Position position) {
  wait_complete(position);
  late_errors_.raise_known();
}

void VirtualMachine::synchronize(Device device) {
  if (foreign_access().has_address || foreign_access().has_handle) {
    Worker* compute = device.is_cpu() ? nullptr : compute_worker(*this, device);
    if (compute != nullptr) add_fence(*compute);
  }
  for (const auto& worker : workers()) {
    if (worker->stream().device() != device) continue;
    worker->note_wait();
    wait_complete({worker.get(), worker->submitted()});
  }
  late_errors_.raise_known();
}

void VirtualMachine::settle_memory(Device device) {
  if (forked_child_) return;
  for (const auto& worker : workers()) {
    if (worker->stream().device() != device || worker->communicates()) continue;
    const uint64_t order = next_order_;
    wait_launched({worker.get(), worker->submitted()});
    if (worker->releases().empty()) continue;
    for (Position use : worker->releases().awaited(order)) wait_complete(use);
    host_program().block([&] { worker->releases().free_all(order); });
  }
}

FaultRef VirtualMachine::lost_work_in(Device device) const {
  for (const auto& worker : workers()) {
    if (worker->stream().device() == device && worker->lost_work()) return worker->lost_work();
  }
  return nullptr;
}

void* VirtualMachine::allocate(Allocator& allocator, size_t bytes, const Stream* pool,
                               uint64_t order, Allocator::Owner owner) {
  try {
    return allocator.allocate_for(owner, bytes, pool);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kOutOfMemory || forked_child_) throw;
  }
  ++waiting_for_memory_;
  const auto done = [](std::atomic<int>* count) { --*count; };
  const std::unique_ptr<std::atomic<int>, decltype(done)> waiting(&waiting_for_memory_, done);
  reclaim_before(order);
  return allocator.allocate(bytes, pool);
}

// This cannot deadlock: it waits only for instructions that are earlier than the caller's.
void VirtualMachine::reclaim_before(uint64_t order) {
  for (const auto& worker : workers()) {
    if (worker->communicates()) continue;
    while (!worker->has_reached(order)) std::this_thread::sleep_for(kPollInterval);
    worker->releases().free_all(order);
  }
}

void VirtualMachine::abandon() {
  if (forked_child_) return;
  for (const auto& worker : workers()) worker->abandon();
  for (const auto& worker : workers()) worker->stop();
  stop_preparing();
}

void VirtualMachine::before_fork() {
  if (forked_child_) return;
  for (const auto& worker : workers()) {
    if (!is_finished_by_fork(*worker)) continue;
    try {
      finish(*worker);
    } catch (const Error& error) {
      faults_.add(error, {});
    }
  }
  faults_.lock();
  holders_.lock();
  host_worker().allocator().lock();
}

void VirtualMachine::after_fork(bool in_child) {
  if (forked_child_) return;
  host_worker().allocator().unlock();
  holders_.unlock();
  faults_.unlock();
  forked_child_ = in_child;
  if (!in_child) return;
  Pins::forget_all();
  // The parent raises its own errors.
  faults_.take([](const Fault& /*fault*/) { return true; });
}

bool VirtualMachine::restart_after_fork() {
  if (!forked_child_) return true;
  if (count_ > 1) return false;
  // The old worker's locks may be held by a thread that was not copied, so it is never destroyed.
  // Inherited storages still ask it whether their uses are complete, which they all are.
  Allocator& allocator = workers_[0].release()->allocator();
  workers_[0] = std::make_unique<Worker>(*this, std::make_unique<CpuStream>(), allocator);
  std::destroy_at(&backlog_);
  std::construct_at(&backlog_);
  held_host_bytes_ = 0;
  forked_child_ = false;
  restarted_ = true;
  return true;
}

}  // namespace oneflow::vm
