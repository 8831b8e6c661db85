#include "oneflow/vm/undo_log.h"

#include <utility>

#include "oneflow/vm/virtual_machine.h"
#include "oneflow/vm/waits.h"

namespace oneflow::vm {
namespace {

// The receipt's instruction is complete.
FaultRef fault_of(const Storage& receipt) {
  return receipt.health.in_doubt() ? receipt.health.assess(nullptr).fault : nullptr;
}

}  // namespace

void UndoLog::add(Worker& worker, Storage& written, Undo undo) {
  forget_the_settled();
  VirtualMachine& machine = worker.machine();
  if (machine.is_forked_child() ||
      (known_complete(written.last_write) && !written.health.in_doubt())) {
    return;
  }
  StorageRef receipt = machine.make_storage(written.device, worker.allocator(), 0);
  Instruction instruction;
  instruction.kernel = &kAllocate;
  instruction.operands = {{receipt.get(), 0, {0}, {1}, DType::kUInt8, Access::kWrite},
                          {&written, 0, {0}, {1}, DType::kUInt8, Access::kRead}};
  machine.submit(worker, std::move(instruction));
  entries_.push_back({std::move(receipt), std::move(undo)});
}

// Entries leave the log before their functions are called or dropped, which may run any code.
void UndoLog::forget_the_settled() {
  while (!entries_.empty() && known_complete(entries_.front().receipt->last_write)) {
    const FaultRef fault = fault_of(*entries_.front().receipt);
    if (fault != nullptr && !fault->raised) return;
    const Entry entry = std::move(entries_.front());
    entries_.pop_front();
    if (fault != nullptr) entry.undo();
  }
}

void UndoLog::settle() {
  std::deque<Entry> entries = std::exchange(entries_, {});
  for (; !entries.empty(); entries.pop_back()) {
    const Storage& receipt = *entries.back().receipt;
    // A broken device completes nothing.
    if (known_complete(receipt.last_write) && fault_of(receipt) != nullptr) entries.back().undo();
  }
}

}  // namespace oneflow::vm
