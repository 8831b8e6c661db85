#include "oneflow/tensor/submitted_work.h"

#include <algorithm>

#include "oneflow/vm/runtime.h"

namespace oneflow {

SubmittedWork::SubmittedWork(Device device) : device_(vm::Runtime::get().resolve(device)) {
  for (const auto& worker : vm::Runtime::get().machine().workers()) {
    if (worker->stream().device() == device_ && !worker->communicates())
      ends_.push_back({worker.get(), worker->submitted()});
  }
}

bool SubmittedWork::query() const {
  vm::Runtime::get().resolve(device_);  // refuses a GPU in a forked child
  return std::ranges::all_of(ends_, [](const vm::Position& end) {
    return end.worker->timeline().poll_complete(end.index);
  });
}

void SubmittedWork::synchronize() const {
  vm::Runtime::get().resolve(device_);
  for (const vm::Position& end : ends_) vm::Runtime::get().machine().wait_for(end);
}

}  // namespace oneflow
