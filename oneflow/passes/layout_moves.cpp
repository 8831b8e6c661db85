#include "oneflow/passes/layout_moves.h"

#include "oneflow/vm/runtime.h"

namespace oneflow::passes {
namespace {

using vm::Access;
using vm::HiddenLayout;
using vm::Operand;
using vm::Storage;

LayoutCounters counters;

void submit_rearrange(Storage& storage, const HiddenLayout& to) {
  const DType dtype = to.active() ? to.dtype : storage.layout.dtype;
  const auto count = static_cast<int64_t>(storage.bytes / item_size(dtype));
  submit_own(vm::kRearrange, vm::Attributes(vm::RearrangeAttrs{storage.layout, to}),
             {Operand{&storage, 0, {count}, {1}, dtype, Access::kReadWrite}});
  storage.layout = to;
  ++counters.moved;
}

}  // namespace

bool may_rearrange(const Operand& operand) {
  const Storage& storage = *operand.storage;
  return !storage.address_taken && !storage.is_shared() && vm::covers_storage(operand);
}

void set_layout(Storage& storage, const HiddenLayout& layout) {
  if (storage.layout == layout) return;
  if (is_blank(storage)) {
    storage.layout = layout;
    return;
  }
  if (storage.layout.active()) submit_rearrange(storage, {});
  if (layout.active()) submit_rearrange(storage, layout);
}

void recover_if_stranded(Storage& storage) {
  const uint64_t failed_at = storage.stranded_at.load(std::memory_order_acquire);
  if (failed_at == 0 || failed_at >= vm::Runtime::get().machine().late_errors().raised_before())
    return;
  storage.layout = storage.stranded_layout;
  storage.stranded_at = 0;
}

vm::StorageRef make_temporary(Device device, size_t bytes) {
  vm::Runtime& runtime = vm::Runtime::get();
  return runtime.machine().make_storage(device, runtime.allocator(device), bytes);
}

void submit_own(const vm::KernelSpec& kernel, const vm::Attributes& attributes,
                std::vector<Operand> operands) {
  vm::Runtime& runtime = vm::Runtime::get();
  vm::Worker& worker = runtime.worker(operands[0].storage->device);
  vm::Instruction instruction;
  instruction.kernel = &kernel;
  instruction.attributes = attributes;
  instruction.operands = std::move(operands);
  runtime.machine().submit(worker, std::move(instruction));
}

LayoutCounters& edit_layout_counters() { return counters; }

}  // namespace oneflow::passes
