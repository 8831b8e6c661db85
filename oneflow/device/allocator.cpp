#include "oneflow/device/allocator.h"

#include "oneflow/common/error.h"

namespace oneflow {

void Allocator::promise(size_t bytes) {
  const size_t before = promised_.fetch_add(bytes, std::memory_order_relaxed);
  if (before + bytes <= capacity_) return;
  retract(bytes);
  fail_out_of_memory(bytes, before);
}

void Allocator::fail_out_of_memory(size_t wanted, size_t in_use) const {
  fail(ErrorKind::kOutOfMemory, name_, " is out of memory: tried to allocate ",
       format_bytes(wanted), " of its ", format_bytes(capacity_),
       ", and this process's tensors hold ", format_bytes(in_use),
       ". Free some tensors or use smaller ones.");
}

}  // namespace oneflow
