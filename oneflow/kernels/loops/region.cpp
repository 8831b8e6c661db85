#include "oneflow/kernels/loops/region.h"

#include <algorithm>

#include "oneflow/kernels/index.h"
#include "oneflow/kernels/loops/tiling.h"
#include "oneflow/kernels/pointwise_program.h"

namespace oneflow::kernels::loops {
namespace {

using Axis = Nest::Axis;
using Form = Nest::Form;

// Up to this size a walk against an operand's order in memory costs less than a launch.
constexpr int64_t kAnyOrderElements = 65536;
constexpr int64_t kShortestTransposedSide = 8;
// Below this, some reductions are better served by their own kernels, which take one launch and
// have fewer variants to compile.
constexpr int64_t kLargeReduction = int64_t{1} << 18;
constexpr int64_t kFewestColumns = 8;

// Gives the nest the axes that pass the test, in the order of the model's strides, or without a
// model in their logical order. False if they are too many.
template <class Test>
bool take_axes(Nest& nest, std::span<const vm::Operand> operands, const Dims& shape, int model,
               Test is_wanted) {
  std::array<Axis, kMaxDims> found;
  int count = 0;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1 || !is_wanted(axis)) continue;
    Axis next{shape[axis], {}};
    for (size_t k = 0; k < operands.size(); ++k)
      next.strides[k] = operands[k].shape[axis] == 1 ? 0 : operands[k].strides[axis];
    int place = count++;
    for (; model >= 0 && place > 0 && found[place - 1].strides[model] > next.strides[model];
         --place)
      found[place] = found[place - 1];
    found[place] = next;
  }
  for (const Axis& next : std::span(found).first(count)) {
    if (nest.rank > 0) {
      Axis& last = nest.axes[nest.rank - 1];
      const auto continues = [&](int64_t inner, int64_t outer) {
        return inner * last.size == outer;
      };
      if (std::ranges::equal(last.strides, next.strides, continues)) {
        last.size *= next.size;
        continue;
      }
    }
    if (nest.rank == kMaxAxes) return false;
    nest.axes[nest.rank++] = next;
  }
  return true;
}

bool writes_each_element_once(const Nest& nest) {
  int64_t reach = 0;
  for (const Axis& axis : std::span(nest.axes).first(nest.rank)) {
    if (axis.strides[0] <= reach) return false;
    reach += (axis.size - 1) * axis.strides[0];
  }
  return true;
}

// An op alone has a tiled kernel for an operand that lies in another order.
bool transposes(const Nest& nest) {
  if (nest.numel() <= kAnyOrderElements || nest.axes[0].size < kShortestTransposedSide)
    return false;
  for (const Axis& axis : std::span(nest.axes).first(nest.rank).subspan(1)) {
    for (int k = 0; k < kMaxMemberOperands; ++k) {
      if (axis.strides[k] == 1 && nest.axes[0].strides[k] >= kShortestTransposedSide) return true;
    }
  }
  return false;
}

bool every_axis(int /*axis*/) { return true; }

bool take_output_axes(Nest& nest, std::span<const vm::Operand> operands) {
  return take_axes(nest, operands, operands[0].shape, 0, every_axis) &&
         writes_each_element_once(nest) && !transposes(nest);
}

Form short_reduction(Nest& nest, std::span<const vm::Operand> operands) {
  const vm::Operand& input = operands[1];
  nest.terms = 1;
  nest.term_offsets[0] = 0;
  for (int axis = input.rank() - 1; axis >= 0; --axis) {
    if (operands[0].shape[axis] != 1) continue;
    const int inner = nest.terms;
    for (; nest.terms < inner * input.shape[axis]; ++nest.terms)
      nest.term_offsets[nest.terms] = nest.term_offsets[nest.terms - inner] + input.strides[axis];
  }
  return take_output_axes(nest, operands) ? Form::kShortReduction : Form::kNone;
}

int width_for(const Nest& nest) {
  return nest.axes[0].size % kReductionWidth == 0 ? kReductionWidth : 1;
}

Form reduction(Nest& nest, std::span<const vm::Operand> operands, ReduceOp op) {
  const vm::Operand& input = operands[1];
  const bool is_large = input.numel() >= kLargeReduction;
  if (op == ReduceOp::kProd || input.numel() == 0 || !(is_large || is_floating(input.dtype)))
    return Form::kNone;
  const int64_t count = input.numel() / operands[0].numel();
  if (count <= Nest::kMaxTerms) return short_reduction(nest, operands);
  if (!take_axes(nest, operands, input.shape, 1, every_axis) || nest.axes[0].strides[1] != 1)
    return Form::kNone;

  int axis = 0;
  const auto take_run = [&](bool reduced) {
    int64_t size = 1;
    for (; axis < nest.rank && (nest.axes[axis].strides[0] == 0) == reduced; ++axis)
      size *= nest.axes[axis].size;
    return size;
  };
  const int64_t kept = take_run(false);
  if (take_run(true) != count) return Form::kNone;
  nest.width = width_for(nest);
  if (kept == 1) {
    nest.columns = count;
    if (count / nest.width <= kLongestHeldRow) return Form::kRowReduction;
    return is_large ? Form::kLongRowReduction : Form::kNone;
  }
  nest.columns = kept;
  nest.rows = count;
  return is_large && kept >= kFewestColumns ? Form::kColumnReduction : Form::kNone;
}

Form softmax(Nest& nest, std::span<const vm::Operand> operands) {
  const Dims& shape = operands[0].shape;
  if (shape[2] != 1 || shape[1] == 1 || shape.product() < kLargeReduction) return Form::kNone;
  for (const int axis : {1, 0}) {
    if (shape[axis] == 1) continue;
    Axis& own = nest.axes[nest.rank++] = {shape[axis], {}};
    std::fill_n(own.strides.begin(), operands.size(), axis == 1 ? 1 : shape[1]);
  }
  nest.width = width_for(nest);
  nest.columns = shape[1];
  return nest.columns / nest.width <= kLongestHeldRow ? Form::kSoftmax : Form::kNone;
}

// A sum in 16 bits needs scratch memory, and one in a fixed order a sort.
bool adds_atomically(std::span<const vm::Operand> operands, const IndexAttrs& attrs) {
  const DType dtype = operands[0].dtype;
  return attrs.accumulate && !attrs.deterministic && is_floating(dtype) && !is_16bit_float(dtype) &&
         operands[1].dtype == dtype;
}

Form form_of(Nest& nest, const Member& member) {
  const std::span<const vm::Operand> operands = member.operands;
  const uint32_t id = member.kernel->id;
  if (operands.size() > kMaxMemberOperands) return Form::kNone;
  if (id == kPointwise.id) return take_output_axes(nest, operands) ? Form::kPointwise : Form::kNone;
  if (id == kReduce.id || id == kSumSquares.id)
    return reduction(nest, operands, member.attributes->as<ReduceAttrs>().op);
  if (id == kSoftmax.id || id == kSoftmaxGrad.id) return softmax(nest, operands);
  if (id != kGather.id && id != kScatter.id) return Form::kNone;
  const auto attrs = member.attributes->as<IndexAttrs>();
  if (attrs.first_limit != 0) return Form::kNone;
  if (id == kGather.id) return take_output_axes(nest, operands) ? Form::kGather : Form::kNone;
  const bool fits = adds_atomically(operands, attrs) &&
                    take_axes(nest, operands, operands[0].shape, -1, every_axis) &&
                    !transposes(nest);
  return fits ? Form::kScatter : Form::kNone;
}

}  // namespace

int Member::words() const {
  return kernel->id == kPointwise.id ? immediate_words(attributes->as<PointwiseAttrs>()) : 0;
}

int64_t Nest::numel() const {
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) count *= axes[axis].size;
  return count;
}

Nest nest_of(const Member& member) {
  Nest nest;
  nest.form = form_of(nest, member);
  return nest;
}

}  // namespace oneflow::kernels::loops
