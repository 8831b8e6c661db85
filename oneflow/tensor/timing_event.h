#pragma once

#include "oneflow/vm/storage.h"

namespace oneflow {

// A user's event: a point after everything submitted to a device so far, copies included. It is
// held by an empty storage, so the VM orders and releases it as it does a tensor.
class TimingEvent {
 public:
  void record(Device device);
  // An event that has not been recorded counts as done.
  bool query() const;
  void synchronize() const;
  // Waits for both.
  double milliseconds_until(const TimingEvent& end) const;

 private:
  vm::StorageRef holder_;
};

}  // namespace oneflow
