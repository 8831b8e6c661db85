#pragma once

#include <iosfwd>
#include <vector>

#include "oneflow/vm/errors/origin.h"
#include "oneflow/vm/kernel.h"
#include "oneflow/vm/storage.h"

namespace oneflow::vm {

// The VM carries these out itself.
// Binds the memory of its one operand.
inline constexpr KernelSpec kAllocate{"Allocate", {.light = true}};
// Returns the memory of `released`, once no stream can be using it.
inline constexpr KernelSpec kReleaseTensor{"ReleaseTensor"};
// Does nothing: a pass has hoisted its work into an earlier instruction.
inline constexpr KernelSpec kAbsorbed{"Absorbed"};
// Marks where a loop probably starts again: see sites.h.
inline constexpr KernelSpec kEndIteration{"EndIteration"};
// Marks where a backward pass begins. It records an event, so that a read of the loss need not wait
// for what follows.
inline constexpr KernelSpec kBeginBackward{"BeginBackward"};
// Records an event with timing, and leaves it in the storage of its one operand.
inline constexpr KernelSpec kRecordEvent{"RecordEvent"};
// Changes the order in which its one operand's storage keeps its elements. That changes no value,
// so it runs whatever the storage's health. The kernel is the layout pass's.
inline constexpr KernelSpec kRearrange{"Rearrange", {.light = true}};

struct RearrangeAttrs {
  HiddenLayout from;  // exactly one of the two is active
  HiddenLayout to;
};

// One unit of work, as plain data: no closures, and nothing that it owns but its lists.
struct Instruction {
  const KernelSpec* kernel = nullptr;
  Attributes attributes;
  std::vector<Operand> operands;
  AbortTracker* abort_tracker = nullptr;  // for a collective; it lasts as long as the process

  // The rest is filled in on submission.
  Storage* released = nullptr;
  Origin origin;
  uint64_t order = 0;           // its place among the instructions of all streams
  std::vector<Position> waits;  // what it needs from other streams
  uint32_t cost_slot = 0;       // see backlog.h
  bool follows_wait = false;    // it is its stream's first since the program last waited

  bool is(const KernelSpec& spec) const { return kernel->id == spec.id; }
  bool records_event() const { return is(kBeginBackward) || is(kRecordEvent); }
};

std::ostream& operator<<(std::ostream& out, const Instruction& instruction);

// Whether the operand reaches every byte of its storage.
bool covers_storage(const Operand& operand);

}  // namespace oneflow::vm
