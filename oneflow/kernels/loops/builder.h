#pragma once

// Adds one result to a loop. It follows the result's inputs back through the region, and spells out
// the formula of each that is not in memory, at just the positions where it is needed.

#include <cstdint>
#include <optional>
#include <vector>

#include "oneflow/kernels/loops/draft.h"

namespace oneflow::kernels::loops {

using MemberSet = uint64_t;
constexpr MemberSet only(int member) { return MemberSet{1} << member; }

// What the compiler has worked out about a region.
struct Analysis {
  explicit Analysis(const Region& given);

  // The last member before `member` that writes the storage, or -1.
  int last_writer(int storage, int member) const;
  bool covers_storage(int member) const;

  const Region& region;
  std::vector<Nest> nests;
  std::vector<uint8_t> first_words;
  std::vector<MemberSet> writers;  // of each storage
};

class Builder {
 public:
  // `loop_of` has the loop that stores each member's result, or -1 while there is none.
  Builder(const Analysis& analysis, const std::vector<int>& loop_of, int loop)
      : analysis_(&analysis), loop_of_(&loop_of), loop_(loop) {}

  // This loop with the member's result added. If that cannot be, it sets `culprit` to a member
  // whose result would better be stored, or to -1.
  std::optional<Builder> with(int member, int& culprit) const;

  Draft& draft() { return draft_; }
  const Draft& draft() const { return draft_; }
  const StorageSet& touched() const { return touched_; }
  // The members whose formulas it has, though it does not store their results.
  MemberSet inlined() const { return inlined_; }

 private:
  using Value = int16_t;
  static constexpr Value kFailed = -1;

  struct Known {
    int member;
    View view;
    Box box;
    Value value;
  };
  struct Write {
    int member;
    Value statement;
  };

  bool align(const Nest& nest, Placement& placement);
  bool add(int member, const Placement& placement);
  bool write(int member, const View& view, Statement statement);
  bool is_apart(const View& view, Value earlier_write);

  Value evaluate(int member, const Placement& placement, const Box& box);
  Value evaluate_pointwise(int member, const Placement& placement, const Box& box);
  Value evaluate_terms(int member, const Placement& placement, const Box& box);
  Value evaluate_shift(int member, const Placement& placement, const Box& box);
  Value evaluate_softmax(int member, const Placement& placement);
  // What a reduction combines of the input's element that is `offset` further on.
  Value evaluate_term(int member, const Placement& placement, const Box& box, int64_t offset);
  Value reduce_row(ReduceOp op, Value terms);
  Value finish_reduction(int member, Value total);
  Value read_operand(int member, int operand, const Placement& placement, const Box& box);
  // The elements as they are before that member runs.
  Value read(const View& view, const Box& box, int member);
  Value read_inline(const View& view, const Box& box, int writer);
  Value load(const View& view, const Box& box, int writer, Value shift);
  const Statement* write_of(int member) const;

  Value compute(PointwiseOp op, Value first, Value second = -1);
  Value cast(Value value, DType dtype);
  Value emit(const Statement& statement);
  int16_t number(int64_t bits);
  int16_t box_index(const Box& box);
  Value blame(int member);

  const Analysis* analysis_;
  const std::vector<int>* loop_of_;
  int loop_;
  Draft draft_;
  std::vector<Write> writes_;
  std::vector<Known> known_;
  StorageSet touched_;
  MemberSet inlined_ = 0;

  // Why it failed.
  int culprit_ = -1;
  std::optional<Overlap> wanted_split_;
};

}  // namespace oneflow::kernels::loops
