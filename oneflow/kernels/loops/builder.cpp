#include "oneflow/kernels/loops/builder.h"

#include <algorithm>
#include <bit>

#include "oneflow/kernels/index.h"
#include "oneflow/kernels/pointwise_program.h"

namespace oneflow::kernels::loops {
namespace {

using Form = Nest::Form;
using Kind = Statement::Kind;

Statement statement_of(Kind kind, DType dtype, int16_t first = -1, int16_t second = -1) {
  return {.kind = kind, .dtype = dtype, .arguments = {first, second, -1, -1}};
}

Statement computing(PointwiseOp op, DType dtype, int16_t first, int16_t second = -1) {
  Statement statement = statement_of(Kind::kCompute, dtype, first, second);
  statement.op = op;
  statement.op_dtype = dtype;
  return statement;
}

ReduceOp combination_of(const Member& member) {
  const ReduceOp op = member.attributes->as<ReduceAttrs>().op;
  return op == ReduceOp::kSumSquares ? ReduceOp::kSum : op;
}

PointwiseOp op_for(ReduceOp op) {
  if (op == ReduceOp::kSum) return PointwiseOp::add;
  return op == ReduceOp::kMax ? PointwiseOp::maximum : PointwiseOp::minimum;
}

int last_of(MemberSet members) { return static_cast<int>(std::bit_width(members)) - 1; }

// A draft may have only one of each.
template <class T>
bool agree(T& current, T wanted) {
  if (current == 0) current = wanted;
  return wanted == 0 || current == wanted;
}

}  // namespace

Analysis::Analysis(const Region& given) : region(given), writers(given.bytes.size()) {
  nests.reserve(region.members.size());
  int words = 0;
  for (const Member& member : region.members) {
    writers[member.storages[0]] |= only(static_cast<int>(nests.size()));
    nests.push_back(nest_of(member));
    first_words.push_back(static_cast<uint8_t>(words));
    words += member.words();
  }
}

int Analysis::last_writer(int storage, int member) const {
  return last_of(writers[storage] & (only(member) - 1));
}

bool Analysis::covers_storage(int member) const {
  const Member& writer = region.members[member];
  const vm::Operand& output = writer.operands[0];
  return nests[member].form != Form::kScatter &&
         output.numel() * item_size(output.dtype) == region.bytes[writer.storages[0]];
}

std::optional<Builder> Builder::with(int member, int& culprit) const {
  culprit = -1;
  const Nest& nest = analysis_->nests[member];
  // A split changes every view, so the work begins again after each.
  std::vector<Overlap> splits;
  while (true) {
    Builder trial = *this;
    Placement placement;
    const auto fits = [&](const Overlap& split) {
      return trial.draft_.split(split.axis, split.inner);
    };
    if (!trial.align(nest, placement) || !std::ranges::all_of(splits, fits) ||
        !trial.align(nest, placement)) {
      return std::nullopt;
    }
    if (trial.draft_.rank != draft_.rank) trial.known_.clear();
    if (trial.add(member, placement) && trial.draft_.is_within_limits()) return trial;
    culprit = trial.culprit_ >= 0 ? trial.culprit_ : last_of(trial.inlined_);
    if (!trial.wanted_split_) return std::nullopt;
    splits.push_back(*trial.wanted_split_);
  }
}

// A result's positions follow the loop's in order, or else the loop's rows.
bool Builder::align(const Nest& nest, Placement& placement) {
  if (draft_.is_empty() && draft_.rank == 0) {
    draft_.rank = nest.rank;
    for (int axis = 0; axis < nest.rank; ++axis) draft_.sizes[axis] = nest.axes[axis].size;
  }
  const bool is_per_row = nest.numel() != draft_.numel();
  if (is_per_row && !(nest.is_formula() && draft_.reduces_rows &&
                      nest.numel() * draft_.columns == draft_.numel())) {
    return false;
  }
  if (!agree(draft_.columns, nest.columns) || !agree(draft_.rows, nest.rows) ||
      !agree(draft_.width, nest.width)) {
    return false;
  }
  const int64_t repeats = is_per_row ? draft_.columns : 1;
  int64_t inside = repeats;
  for (int axis = 0; axis < nest.rank; inside *= nest.axes[axis++].size) {
    if (!draft_.split_at(inside)) return false;
  }

  placement = {};
  int own_axis = 0;
  int64_t own_inside = repeats;
  inside = 1;
  for (int axis = 0; axis < draft_.rank; inside *= draft_.sizes[axis++]) {
    if (inside < repeats) continue;
    if (inside == own_inside * nest.axes[own_axis].size) own_inside *= nest.axes[own_axis++].size;
    placement.axes[axis] = own_axis;
    placement.steps[axis] = inside / own_inside;
  }
  return true;
}

bool Builder::add(int member, const Placement& placement) {
  const Member& given = analysis_->region.members[member];
  const Nest& nest = analysis_->nests[member];
  const View output = placement.view_of(given, nest, 0);
  const Box box = draft_.whole();
  if (nest.is_formula()) {
    const Kind kind = nest.numel() == draft_.numel() ? Kind::kStore : Kind::kStoreRow;
    const Value value = evaluate(member, placement, box);
    return value != kFailed && write(member, output, statement_of(kind, output.dtype, value));
  }
  if (nest.form == Form::kSoftmax) {
    const Value value = evaluate_softmax(member, placement);
    return value != kFailed &&
           write(member, output, statement_of(Kind::kStore, output.dtype, value));
  }
  if (nest.form == Form::kScatter) {
    const Value input = read_operand(member, 1, placement, box);
    const Value shift = input == kFailed ? kFailed : evaluate_shift(member, placement, box);
    return shift != kFailed &&
           write(member, output, statement_of(Kind::kAdd, output.dtype, input, shift));
  }
  const Value terms = evaluate_term(member, placement, box, 0);
  if (terms == kFailed) return false;
  if (nest.form == Form::kRowReduction) {
    const Value result = finish_reduction(member, reduce_row(combination_of(given), terms));
    return write(member, output, statement_of(Kind::kStoreRow, output.dtype, result));
  }
  const Kind kind = nest.form == Form::kColumnReduction ? Kind::kReduceColumns : Kind::kReduceTiles;
  Statement reduction = statement_of(kind, output.dtype, terms);
  reduction.reduction = combination_of(given);
  reduction.number = number(std::bit_cast<int64_t>(given.attributes->as<ReduceAttrs>().divisor));
  return write(member, output, reduction);
}

// Threads run in no order, so an element that one writes is touched by no other.
bool Builder::write(int member, const View& view, Statement statement) {
  statement.access = intern(draft_.views, view);
  for (size_t i = 0; touched_[view.storage] && i < draft_.statements.size(); ++i) {
    const Statement& other = draft_.statements[i];
    if (other.access < 0 || draft_.views[other.access].storage != view.storage) continue;
    if (statement.kind != Kind::kStore || other.shift() >= 0) return false;
    if (other.access != statement.access && !is_apart(view, static_cast<Value>(i))) return false;
  }
  touched_.set(view.storage);
  writes_.push_back({member, static_cast<Value>(draft_.statements.size())});
  draft_.statements.push_back(statement);
  return true;
}

bool Builder::is_apart(const View& view, Value earlier_write) {
  const Statement& other = draft_.statements[earlier_write];
  if (other.kind != Kind::kStore || other.dtype != view.dtype) return false;
  const int member = std::ranges::find(writes_, earlier_write, &Write::statement)->member;
  return find_overlap(view, draft_.whole(), draft_.sizes, analysis_->region.members[member],
                      analysis_->nests[member])
             .kind == Overlap::Kind::kNone;
}

Builder::Value Builder::evaluate(int member, const Placement& placement, const Box& box) {
  if (draft_.statements.size() > kMaxStatements) return kFailed;
  const Nest& nest = analysis_->nests[member];
  if (nest.form == Form::kPointwise) return evaluate_pointwise(member, placement, box);
  if (nest.form == Form::kShortReduction) return evaluate_terms(member, placement, box);
  const Value shift = evaluate_shift(member, placement, box);
  if (shift == kFailed) return kFailed;
  const View table = placement.view_of(analysis_->region.members[member], nest, 1);
  return load(table, box, analysis_->last_writer(table.storage, member), shift);
}

Builder::Value Builder::evaluate_pointwise(int member, const Placement& placement, const Box& box) {
  const Member& given = analysis_->region.members[member];
  const auto attrs = given.attributes->as<PointwiseAttrs>();
  Statement statement = computing(attrs.op, given.operands[0].dtype, -1);
  statement.op_dtype = attrs.dtype;
  statement.immediate_mask = attrs.immediate_mask;
  statement.first_word = attrs.immediate_mask != 0 ? analysis_->first_words[member] : 0;
  for (int k = 1; k < std::ssize(given.operands); ++k) {
    statement.arguments[k - 1] = read_operand(member, k, placement, box);
    if (statement.arguments[k - 1] == kFailed) return kFailed;
  }
  return emit(statement);
}

Builder::Value Builder::evaluate_terms(int member, const Placement& placement, const Box& box) {
  const Member& given = analysis_->region.members[member];
  const Nest& nest = analysis_->nests[member];
  const PointwiseOp op = op_for(combination_of(given));
  Value total = kFailed;
  for (int i = 0; i < nest.terms; ++i) {
    const Value term = evaluate_term(member, placement, box, nest.term_offsets[i]);
    if (term == kFailed) return kFailed;
    total = i == 0 ? term : compute(op, total, term);
  }
  return finish_reduction(member, total);
}

Builder::Value Builder::evaluate_term(int member, const Placement& placement, const Box& box,
                                      int64_t offset) {
  const Member& given = analysis_->region.members[member];
  View view = placement.view_of(given, analysis_->nests[member], 1);
  view.offset += offset;
  Value term = read(view, box, member);
  if (term == kFailed) return kFailed;
  term = cast(term, compute_dtype(view.dtype));
  if (given.kernel->id != kSumSquares.id) return term;
  if (given.operands.size() > 2) {
    const Value center = read_operand(member, 2, placement, box);
    if (center == kFailed) return kFailed;
    term = compute(PointwiseOp::sub, term, center);
  }
  return compute(PointwiseOp::square, term);
}

Builder::Value Builder::evaluate_softmax(int member, const Placement& placement) {
  using enum PointwiseOp;
  const Member& given = analysis_->region.members[member];
  const bool is_log = given.attributes->as<SoftmaxAttrs>().log;
  std::array<Value, 2> inputs{};
  for (int k = 1; k < std::ssize(given.operands); ++k) {
    const Value input = read_operand(member, k, placement, draft_.whole());
    if (input == kFailed) return kFailed;
    inputs[k - 1] = cast(input, math_dtype(given.operands[k].dtype));
  }
  const auto [x, y] = inputs;
  const auto rounded = [&](Value result) { return cast(result, given.operands[0].dtype); };
  if (given.kernel->id == kSoftmaxGrad.id) {
    const Value total = reduce_row(ReduceOp::kSum, is_log ? x : compute(mul, x, y));
    return rounded(is_log ? compute(sub, x, compute(mul, compute(exp, y), total))
                          : compute(mul, y, compute(sub, x, total)));
  }
  const Value shifted = compute(sub, x, reduce_row(ReduceOp::kMax, x));
  const Value powers = compute(exp, shifted);
  const Value total = reduce_row(ReduceOp::kSum, powers);
  return rounded(is_log ? compute(sub, shifted, compute(log, total))
                        : compute(mul, powers, compute(reciprocal, total)));
}

Builder::Value Builder::reduce_row(ReduceOp op, Value terms) {
  Statement reduction = statement_of(Kind::kReduceRow, draft_.statements[terms].dtype, terms);
  reduction.reduction = op;
  draft_.reduces_rows = true;
  return emit(reduction);
}

Builder::Value Builder::evaluate_shift(int member, const Placement& placement, const Box& box) {
  const Member& given = analysis_->region.members[member];
  const Dims steps = given.attributes->as<IndexAttrs>().index_strides;
  Value shift = kFailed;
  for (int k = 0; k < steps.size(); ++k) {
    const Value index = read_operand(member, 2 + k, placement, box);
    if (index == kFailed) return kFailed;
    Statement term = statement_of(Kind::kOffset, DType::kInt64, index, shift);
    term.number = number(steps[k]);
    shift = emit(term);
  }
  return shift;
}

Builder::Value Builder::finish_reduction(int member, Value total) {
  const Member& given = analysis_->region.members[member];
  const auto attrs = given.attributes->as<ReduceAttrs>();
  if (attrs.divisor != 1) {
    Statement mean = statement_of(Kind::kDivide, draft_.statements[total].dtype, total);
    mean.number = number(std::bit_cast<int64_t>(attrs.divisor));
    total = emit(mean);
  }
  return cast(total, given.operands[0].dtype);
}

Builder::Value Builder::read_operand(int member, int operand, const Placement& placement,
                                     const Box& box) {
  const Member& given = analysis_->region.members[member];
  return read(placement.view_of(given, analysis_->nests[member], operand), box, member);
}

Builder::Value Builder::read(const View& view, const Box& box, int member) {
  const int writer = analysis_->last_writer(view.storage, member);
  if (writer >= 0 && (*loop_of_)[writer] < 0) return read_inline(view, box, writer);
  const Statement* store = write_of(writer);
  if (store == nullptr) return load(view, box, writer, kFailed);
  const bool is_at_hand = (store->kind == Kind::kStore || store->kind == Kind::kStoreRow) &&
                          draft_.views[store->access] == view;
  return is_at_hand ? store->arguments[0] : kFailed;
}

Builder::Value Builder::read_inline(const View& view, const Box& box, int writer) {
  for (const Known& known : known_) {
    if (known.member == writer && known.view == view && known.box == box) return known.value;
  }
  const Member& given = analysis_->region.members[writer];
  if (given.operands[0].dtype != view.dtype) return blame(writer);
  const Overlap overlap = find_overlap(view, box, draft_.sizes, given, analysis_->nests[writer]);
  if (overlap.kind == Overlap::Kind::kNone) return read(view, box, writer);
  if (overlap.kind == Overlap::Kind::kNeedsSplit) wanted_split_ = overlap;
  if (overlap.kind != Overlap::Kind::kInBox) return blame(writer);

  inlined_ |= only(writer);
  Value value = evaluate(writer, overlap.placement, overlap.box);
  if (value == kFailed) return blame(writer);
  if (overlap.box != box) {
    const Value other = read(view, box_without(box, overlap.box), writer);
    if (other == kFailed) return blame(writer);
    Statement choice = statement_of(Kind::kSelect, view.dtype, value, other);
    choice.box = box_index(overlap.box);
    value = emit(choice);
  }
  known_.push_back({writer, view, box, value});
  return value;
}

// Memory must hold what `writer` left there, and nothing later.
Builder::Value Builder::load(const View& view, const Box& box, int writer, Value shift) {
  if (writer >= 0 && (*loop_of_)[writer] >= loop_) return kFailed;
  for (MemberSet rest = analysis_->writers[view.storage]; rest != 0; rest &= rest - 1) {
    const int later = std::countr_zero(rest);
    const int loop = (*loop_of_)[later];
    if (later <= writer || loop < 0 || loop > loop_) continue;
    const Statement* store = write_of(later);
    if (store == nullptr || store->kind != Kind::kStore || shift != kFailed ||
        draft_.views[store->access] != view) {
      return kFailed;
    }
  }
  touched_.set(view.storage);
  Statement statement = statement_of(Kind::kLoad, view.dtype, shift);
  statement.access = intern(draft_.views, view);
  statement.box = box_index(box);
  return emit(statement);
}

const Statement* Builder::write_of(int member) const {
  const auto found = std::ranges::find(writes_, member, &Write::member);
  return found != writes_.end() ? &draft_.statements[found->statement] : nullptr;
}

Builder::Value Builder::compute(PointwiseOp op, Value first, Value second) {
  return emit(computing(op, draft_.statements[first].dtype, first, second));
}

Builder::Value Builder::cast(Value value, DType dtype) {
  if (draft_.statements[value].dtype == dtype) return value;
  return emit(computing(PointwiseOp::copy, dtype, value));
}

Builder::Value Builder::emit(const Statement& statement) {
  return intern(draft_.statements, statement);
}

int16_t Builder::number(int64_t bits) {
  draft_.numbers.push_back(bits);
  return static_cast<int16_t>(draft_.numbers.size() - 1);
}

int16_t Builder::box_index(const Box& box) {
  return box == draft_.whole() ? int16_t{-1} : intern(draft_.boxes, box);
}

// The innermost failure is the first to come here.
Builder::Value Builder::blame(int member) {
  if (culprit_ < 0) culprit_ = member;
  return kFailed;
}

}  // namespace oneflow::kernels::loops
