#pragma once

#include <vector>

#include "oneflow/vm/storage.h"

namespace oneflow {

// The kernels and copies that a device has been given so far. Unlike an event, it puts nothing into
// the queues. So it costs nothing until it is asked, and may then include some later work.
class SubmittedWork {
 public:
  explicit SubmittedWork(Device device);

  // Never waits.
  bool query() const;
  // Raises late errors.
  void synchronize() const;

 private:
  Device device_;
  std::vector<vm::Position> ends_;
};

}  // namespace oneflow
