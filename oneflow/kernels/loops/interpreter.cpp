// Interprets a plan, so that the fusion compiler can be tested without a GPU. Each value is an
// array over all of a loop's positions. It also checks what a GPU's kernel would take on trust.

#include <bit>
#include <cstring>
#include <unordered_map>
#include <vector>

#include "oneflow/kernels/loops/program.h"
#include "oneflow/kernels/pointwise_program.h"
#include "oneflow/vm/nested_launch.h"
#include "oneflow/vm/storage.h"

namespace oneflow::kernels::loops {
namespace {

using Kind = Statement::Kind;
using Bytes = std::vector<std::byte>;

class Interpreter {
 public:
  Interpreter(vm::KernelContext& context, const PlanCall& call, const Loop& loop)
      : context_(context), call_(call), loop_(loop), values_(statements_.size()) {}

  void run() {
    check_tiling();
    for (size_t i = 0; i < statements_.size(); ++i) {
      if (statements_[i].writes()) continue;
      values_[i].resize(count_ * item_size(statements_[i].dtype));
      evaluate(statements_[i], static_cast<int>(i));
    }
    for (const Statement& statement : statements_) {
      if (statement.writes()) write(statement);
    }
  }

 private:
  void check_tiling() const {
    const Tiling& tiling = loop_.tiling;
    const Program& program = loop_.program;
    OF_ASSERT(program.has_tail ? program.rank == 1 : loop_.sizes[0] % program.width == 0);
    OF_ASSERT(tiling.tiles * tiling.team * program.slots >= loop_.columns() / program.width);
    OF_ASSERT(tiling.chunks * tiling.chunk_rows >= loop_.rows());
  }

  PerAxis coordinates_of(int64_t position) const {
    PerAxis coordinates{};
    for (int axis = 0; axis < kMaxAxes; position /= loop_.sizes[axis++])
      coordinates[axis] = position % loop_.sizes[axis];
    return coordinates;
  }

  // The position whose value a kernel would use in the place of this one's.
  int64_t stand_in(int64_t position, Spread spread) const {
    if (spread == Spread::kLane) return position;
    return position - position % (spread == Spread::kRow ? loop_.columns() : loop_.program.width);
  }

  bool is_in_box(const Statement& statement, int64_t position) const {
    if (statement.box < 0) return true;
    const Box& box = loop_.boxes[statement.box];
    const PerAxis at = coordinates_of(stand_in(position, Spread::kPack));
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if (at[axis] < box.begin[axis] || at[axis] >= box.end[axis]) return false;
    }
    return true;
  }

  std::byte* value_at(int index, int64_t position) {
    const Statement& statement = statements_[index];
    return &values_[index][stand_in(position, statement.spread) * item_size(statement.dtype)];
  }
  int64_t integer_at(int index, int64_t position) {
    return index < 0 ? 0 : Scalar::load(value_at(index, position), DType::kInt64).to_int();
  }

  std::byte* element(const Statement& statement, int64_t position) {
    const Loop::Place& place = loop_.places[statement.access];
    const Program::Access& access = loop_.program.accesses[statement.access];
    const PerAxis at = coordinates_of(position);
    int64_t offset = place.offset + integer_at(statement.shift(), position);
    for (int axis = 0; axis < kMaxAxes; ++axis)
      offset += at[axis] * loop_.strides[access.layout][axis];
    const vm::Operand& operand = context_.operands[place.operand];
    const size_t size = item_size(place.dtype);
    OF_ASSERT(offset >= 0 && (offset + 1) * size <= operand.numel() * item_size(operand.dtype));
    OF_ASSERT(!access.packed || (offset - at[0]) % loop_.program.width == 0);
    return operand.as<std::byte>() + offset * size;
  }

  vm::Operand array_of(Bytes& bytes, DType dtype, const Dims& shape) {
    return {&stand_in_, 0, shape, {shape[1] * shape[2], shape[2], 1}, dtype, {}, bytes.data()};
  }
  vm::Operand whole(int index) {
    return array_of(values_[index], statements_[index].dtype,
                    {loop_.batch(), loop_.rows(), loop_.columns()});
  }
  template <class Attrs>
  void launch(const vm::KernelSpec& kernel, const Attrs& attrs,
              const std::vector<vm::Operand>& operands) {
    vm::NestedLaunch(context_, operands, vm::Attributes(attrs)).run(kernel);
  }

  void evaluate(const Statement& statement, int index) {
    const size_t size = item_size(statement.dtype);
    const auto [first, second, third, fourth] = statement.arguments;
    if (statement.kind == Kind::kCompute) return compute(statement, index);
    if (statement.kind == Kind::kDivide) {
      const Scalar divisor = std::bit_cast<double>(loop_.numbers[statement.number]);
      return launch(kPointwise,
                    PointwiseAttrs{PointwiseOp::true_divide, statement.dtype, 2, {0, divisor}},
                    {whole(index), whole(first)});
    }
    Bytes totals;
    if (statement.kind == Kind::kReduceRow) {
      OF_ASSERT(loop_.tiling.tiles == 1);
      totals = reduce(statement, {loop_.batch(), loop_.rows(), 1}, 1);
    }
    for (int64_t position = 0; position < count_; ++position) {
      std::byte* target = &values_[index][position * size];
      if (statement.kind == Kind::kReduceRow) {
        std::memcpy(target, &totals[position / loop_.columns() * size], size);
      } else if (statement.kind == Kind::kSelect) {
        std::memcpy(target, value_at(is_in_box(statement, position) ? first : second, position),
                    size);
      } else if (statement.kind == Kind::kOffset) {
        Scalar(integer_at(first, position) * loop_.numbers[statement.number] +
               integer_at(second, position))
            .store(target, DType::kInt64);
      } else if (is_in_box(statement, position)) {
        const std::byte* source = element(statement, stand_in(position, statement.spread));
        note_touch(source, position);
        std::memcpy(target, source, size);
      } else {
        Scalar(1).store(target, statement.dtype);
      }
    }
  }

  void compute(const Statement& statement, int index) {
    PointwiseAttrs attrs{statement.op, statement.op_dtype, statement.immediate_mask, {}};
    const DType type = compute_dtype(attrs.dtype);
    for (int i = 0, word = statement.first_word; i < kMaxPointwiseArgs; ++i) {
      if ((attrs.immediate_mask >> i & 1) == 0) continue;
      uint32_t words[2]{};
      for (size_t part = 0; part < item_size(type) / sizeof(uint32_t); ++part)
        words[part] = call_.immediates[loop_.words[word++]];
      attrs.immediates[i] = Scalar::load(words, type);
    }
    std::vector<vm::Operand> operands{whole(index)};
    for (const int argument : statement.arguments) {
      if (argument >= 0) operands.push_back(whole(argument));
    }
    launch(kPointwise, attrs, operands);
  }

  Bytes reduce(const Statement& statement, const Dims& shape, double divisor) {
    const vm::Operand input = whole(statement.arguments[0]);
    Bytes totals(shape.product() * item_size(input.dtype));
    launch(kReduce, ReduceAttrs{statement.reduction, divisor},
           {array_of(totals, input.dtype, shape), input});
    return totals;
  }

  void write(const Statement& statement) {
    const int source = statement.arguments[0];
    const DType dtype = statements_[source].dtype;
    const int64_t columns = loop_.columns();
    Bytes totals;
    const bool is_long = statement.kind == Kind::kReduceTiles;
    if (statement.has_partials()) {
      totals = reduce(statement, {loop_.batch(), is_long ? loop_.rows() : 1, is_long ? 1 : columns},
                      std::bit_cast<double>(loop_.numbers[statement.number]));
    }
    OF_ASSERT(statement.kind != Kind::kStoreRow || statements_[source].spread == Spread::kRow);
    const int64_t step = statement.kind == Kind::kStoreRow || is_long ? columns : 1;
    for (int64_t position = 0; position < count_; position += step) {
      std::byte* target = element(statement, position);
      if (statement.has_partials()) {
        const int64_t total =
            is_long ? position / columns
                    : position / (columns * loop_.rows()) * columns + position % columns;
        Scalar::load(&totals[total * item_size(dtype)], dtype).store(target, statement.dtype);
      } else if (statement.kind == Kind::kAdd) {
        Scalar(Scalar::load(target, dtype).to_double() +
               Scalar::load(value_at(source, position), dtype).to_double())
            .store(target, dtype);
      } else {
        note_touch(target, position);
        OF_ASSERT(toucher_[target] == position);
        std::memcpy(target, value_at(source, position), item_size(dtype));
      }
    }
  }

  void note_touch(const std::byte* address, int64_t position) {
    const auto known = toucher_.try_emplace(address, position).first;
    if (known->second != position) known->second = -1;
  }

  vm::KernelContext& context_;
  const PlanCall& call_;
  const Loop& loop_;
  const std::vector<Statement>& statements_ = loop_.program.statements;
  const int64_t count_ = loop_.size_of_axes(0, kMaxAxes);
  std::vector<Bytes> values_;
  std::unordered_map<const std::byte*, int64_t> toucher_;  // the one position, or -1
  vm::Storage stand_in_;
};

void interpret_loops(vm::KernelContext& context) {
  const auto call = context.attrs<PlanCall>();
  for (const Loop& loop : call.plan->loops) Interpreter(context, call, loop).run();
}

const vm::KernelRegistration kernel(DeviceType::kCpu, kFusedLoops, interpret_loops);

}  // namespace
}  // namespace oneflow::kernels::loops
