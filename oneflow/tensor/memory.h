#pragma once

// Reaching a tensor's memory without an instruction.

#include <memory>

#include "oneflow/tensor/tensor.h"

namespace oneflow {

// The memory of a blank CPU tensor, for the caller to fill before any op uses it.
void* bind_for_filling(const Tensor& tensor);

// Waits for the tensor's value, and returns the address of its first element. That is good for
// reading until the next op. Throws a late error if there is one.
const void* wait_for_value(const Tensor& tensor);

// Lets the outside use a tensor's memory. While a lease lasts, the memory stays alive and in its
// logical layout, and ops on it finish before they return.
class MemoryLease {
 public:
  explicit MemoryLease(const Tensor& tensor);
  MemoryLease(const MemoryLease&) = delete;
  MemoryLease& operator=(const MemoryLease&) = delete;
  ~MemoryLease();

  void* address() const { return address_; }

 private:
  std::shared_ptr<vm::Storage> storage_;
  void* address_;
};

// The first element's address, for good. Host memory counts as leased from then on.
void* take_address(const Tensor& tensor);

// Copies a CPU tensor's whole storage into the borrowed memory of `place`, which has as many bytes
// and no other user, and makes that the memory of the tensor and of all its views.
void move_storage(const Tensor& tensor, const Tensor& place);

// Counts the times that some tensor may have changed without its storage's version showing it:
// through `.data`, or through memory that was handed to the outside.
uint64_t unversioned_changes();
void count_unversioned_change();

bool is_pinned(const Tensor& tensor);

}  // namespace oneflow
