#pragma once

// Chooses the instructions of a window that the fusion compiler takes together with the first.

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "oneflow/kernels/loops/region.h"
#include "oneflow/passes/fusion_hoist.h"

namespace oneflow::passes {

// Whether the compiler takes the instruction at all.
bool has_nest(const vm::Instruction& instruction);

// It keeps its lists from one window to the next, to save their allocation.
class RegionFinder {
 public:
  explicit RegionFinder(Hoist& hoist) : hoist_(hoist) {}

  // Gives the hoist its members: all that can move up to the first, and that are connected with it
  // by their results or their large inputs. False if the first must launch alone.
  bool find(vm::Worker& worker, std::span<const vm::Instruction> ahead);

  // These hold until the next call.
  const kernels::loops::Region& region() const { return region_; }
  std::vector<vm::Operand> operands_of(const kernels::loops::Plan& plan) const;
  // Whether it was still growing when the window ended.
  bool is_cut_short() const { return is_cut_short_; }
  // Whether a batch norm's gradient reads one of its results.
  bool feeds_batch_norm() const { return feeds_batch_norm_; }

 private:
  using Set = uint64_t;  // of candidates

  struct Candidate {
    const vm::Instruction* instruction;
    uint64_t checks;
    std::array<uint8_t, kernels::loops::kMaxMemberOperands> uses;  // of its operands
  };
  struct Use {
    const vm::Storage* storage;
    int writer = -1;        // the latest
    Set readers = 0;        // since then
    int large_reader = -1;  // the latest that read all of it, with nothing passed over since
    int passed_over = 0;
    int number = -1;  // in the region
  };

  void gather(bool cautious);
  bool consider(const vm::Instruction& instruction, bool cautious);
  bool is_small_piece_of_a_result(const vm::Instruction& instruction) const;
  void link(const vm::Instruction& instruction, uint64_t checks);
  uint8_t& slot_for(const vm::Storage* storage);
  Use* find_use(const vm::Storage* storage);
  void describe_region(std::span<const vm::Instruction> ahead);
  bool fails_as_its_members_would() const;

  Hoist& hoist_;
  std::vector<Candidate> candidates_;
  std::vector<Set> groups_;  // of connected candidates; the first has the head
  std::vector<Use> uses_;
  std::array<uint8_t, 256> slots_{};  // a hash table of places in `uses_`, counted from 1
  int words_ = 0;
  bool is_cut_short_ = false;
  bool feeds_batch_norm_ = false;

  kernels::loops::Region region_;
  std::vector<vm::Storage*> storages_;
  std::vector<const Candidate*> members_;
};

}  // namespace oneflow::passes
