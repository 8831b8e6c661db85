#include "oneflow/tensor/timing_event.h"

#include "oneflow/tensor/tracer.h"
#include "oneflow/vm/runtime.h"

namespace oneflow {

void TimingEvent::record(Device device) {
  OF_CHECK(current_tracer() == nullptr, "an event cannot be recorded inside nn.Graph.build");
  vm::Runtime& runtime = vm::Runtime::get();
  vm::VirtualMachine& machine = runtime.machine();
  vm::Worker& compute = runtime.worker(device);
  holder_ = machine.make_storage(device, runtime.allocator(device), 0);

  vm::Instruction instruction;
  instruction.kernel = &vm::kRecordEvent;
  instruction.operands = {{holder_.get(), 0, {0}, {1}, DType::kUInt8, vm::Access::kWrite}};
  for (const auto& worker : machine.workers()) {
    if (worker.get() != &compute && worker->stream().device() == device &&
        !worker->communicates()) {
      instruction.waits.push_back({worker.get(), worker->submitted()});
    }
  }
  machine.submit(compute, std::move(instruction));
}

bool TimingEvent::query() const {
  if (holder_ == nullptr) return true;
  vm::Runtime::get().resolve(holder_->device);
  const vm::Position position = holder_->last_write;
  return position.worker->timeline().poll_complete(position.index);
}

void TimingEvent::synchronize() const {
  // The copy keeps it alive if another thread records again during the wait.
  if (const vm::StorageRef holder = holder_) {
    vm::Runtime::get().resolve(holder->device);
    vm::Runtime::get().machine().wait_for(*holder, vm::Access::kRead);
    vm::Runtime::get().machine().late_errors().raise_known();
  }
}

double TimingEvent::milliseconds_until(const TimingEvent& end) const {
  // Copies, because another thread may record either again during the waits.
  const auto [first, second] = std::pair(*this, end);
  OF_CHECK_AS(kValue, first.holder_ != nullptr && second.holder_ != nullptr,
              "elapsed_time: both events must have been recorded");
  OF_CHECK(first.holder_->device == second.holder_->device,
           "elapsed_time: the events were recorded on different devices");
  first.synchronize();
  second.synchronize();
  return second.holder_->event->milliseconds_since(*first.holder_->event);
}

}  // namespace oneflow
