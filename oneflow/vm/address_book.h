#pragma once

// Note: Steady addresses.
//
// A graph holds its kernels' addresses, so a loop is replayed only if its results land where they
// did the time before. Best fit alone does not do that: one block that outlives an iteration shifts
// all that follow. So each result asks for the block that the same work had last time, and work is
// known by its kernel and the addresses of what it reads.
//
// A result that has moved makes its readers look new. To keep that from spreading, there is a
// second, looser key with only the oldest input, which is the weight if there is one.

#include <array>

#include "oneflow/vm/instruction.h"
#include "oneflow/vm/recently_used.h"

namespace oneflow::vm {

class AddressBook {
 public:
  // Identifies the binding of one operand.
  struct Site {
    uint64_t exact;
    uint64_t loose;
  };

  Site site_of(const Instruction& instruction, size_t operand) const;
  // A block that the site has had, or null if none is free.
  void* take_usual(Site site, Allocator& allocator, size_t bytes, const Stream* pool);
  // Whether the site's results pile up, as those that the user keeps from every iteration do.
  bool accumulates(Site site);
  void note(Site site, void* block);

 private:
  static constexpr size_t kCapacity = size_t{1} << 15;
  // In the order of first use. More than one is needed where a result outlives its iteration.
  using Choices = std::array<void*, 4>;

  RecentlyUsed<uint64_t, void*> exact_{kCapacity};
  RecentlyUsed<uint64_t, Choices> loose_{kCapacity};
  void* latest_ = nullptr;
};

}  // namespace oneflow::vm
