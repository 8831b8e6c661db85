// In the generated code, `k` counts a thread's packs and `l` a pack's lanes. Statement i's value is
// `vi`, which is an array over those of the two that it varies with. Coordinate a is `xa`.

#include "oneflow/kernels/cuda/compilation/loop_source.h"

#include <algorithm>
#include <sstream>
#include <string>

#include "oneflow/kernels/cuda/compilation/hash.h"
#include "oneflow/kernels/cuda/compilation/launcher.h"
#include "oneflow/kernels/cuda/compilation/pointwise_source.h"

namespace oneflow::cuda {
namespace {

using kernels::loops::Program;
using kernels::loops::Spread;
using kernels::loops::Statement;
using Kind = Statement::Kind;

constexpr const char* kEachPack = "OF_EACH(k, K) ";
constexpr const char* kEachLane = "OF_EACH(l, W) ";

class Writer {
 public:
  explicit Writer(const Program& program) : program_(program) {}

  std::string run() {
    out_ << "using I = " << (program_.is_large ? "cuda::Long" : "int") << ";\n";
    if (program_.has_tail) write_tail();
    out_ << "constexpr int K = " << program_.slots << ", W = " << program_.width << ";\n";
    if (program_.is_flat) {
      write_flat();
    } else {
      write_rows();
    }
    return out_.str();
  }

 private:
  int count() const { return static_cast<int>(program_.statements.size()); }
  bool has(Kind kind) const {
    return std::ranges::count(program_.statements, kind, &Statement::kind) != 0;
  }

  // One more block takes the elements after the last pack.
  void write_tail() {
    out_ << "if (blockIdx.x == gridDim.x - 1) {\n"
         << "constexpr int K = 1, W = 1;\nconstexpr bool live = true, inside[] = {true};\n"
         << "if (threadIdx.x >= p.tail) return;\n"
         << "const I x0[] = {I(p.packs) * " << program_.width << " + I(threadIdx.x)};\n";
    write_statements();
    out_ << "return;\n}\n";
  }

  void write_flat() {
    out_ << "constexpr int team = cuda::kThreads;\nconstexpr bool live = true;\n"
         << "const int member = threadIdx.x;\nconst I tile = blockIdx.x;\n";
    write_columns();
    out_ << "if (!inside[0]) return;\n";
    write_statements();
  }

  void write_rows() {
    const int first_batch_axis = program_.column_axes + program_.row_axes;
    out_ << "const int team = p.team, member = threadIdx.x & (team - 1);\n"
         << "const int team_bits = 31 - __clz(team), own = threadIdx.x >> team_bits;\n"
         << "I tile = blockIdx.x;\nconst I chunk = p.chunks.split(tile);\n"
         << "const I batch = p.batch.split(tile);\n";
    write_coordinates("batch", first_batch_axis, program_.rank);
    write_columns();
    for (int i = 0; i < count(); ++i) {
      const Statement& statement = program_.statements[i];
      if (statement.kind != Kind::kReduceColumns) continue;
      out_ << "cuda::Pack<" << type_of(statement.arguments[0]) << ", W> v" << i << "[K];\n"
           << kEachPack << kEachLane << 'v' << i << "[k][l] = " << combine(statement)
           << "::identity();\n";
    }
    // Without a store or a barrier in between, the loads of several rows overlap.
    const bool only_reads = !has(Kind::kStore) && !has(Kind::kAdd) && !has(Kind::kReduceRow) &&
                            !has(Kind::kReduceTiles);
    out_ << "const I begin = chunk * I(p.chunk_rows);\n"
         << "const I end = min(begin + I(p.chunk_rows), I(p.rows));\n"
         << "#pragma unroll " << (only_reads && count() < 16 ? 4 : 1) << '\n'
         << "for (I first = begin; first < end; first += cuda::kThreads >> team_bits) {\n"
         << "const bool live = first + own < end;\nconst I row = live ? first + own : begin;\n";
    write_coordinates("row", program_.column_axes, first_batch_axis);
    write_statements();
    out_ << "}\n";
    for (int i = 0; i < count(); ++i) {
      if (program_.statements[i].kind == Kind::kReduceColumns) write_partials(i);
    }
  }

  void write_coordinates(const char* position, int first, int last) {
    if (first == last) return;
    out_ << "I x" << last - 1 << " = " << position << ";\n";
    for (int axis = first; axis < last - 1; ++axis) {
      out_ << "const I x" << axis << " = p.sizes[" << axis << "].split(x" << last - 1 << ");\n";
    }
  }

  void write_columns() {
    const int last = program_.column_axes - 1;
    out_ << "bool inside[K];\nI column[K]";
    for (int axis = 0; axis <= last; ++axis) out_ << ", x" << axis << "[K]";
    out_ << ";\n"
         << kEachPack << "{\ncolumn[k] = (tile * K + k) * team + member;\n"
         << "inside[k] = column[k] < I(p.packs);\nx" << last
         << "[k] = inside[k] ? column[k] : 0;\n";
    for (int axis = 0; axis < last; ++axis)
      out_ << 'x' << axis << "[k] = p.sizes[" << axis << "].split(x" << last << "[k]);\n";
    out_ << "x0[k] *= W;\n}\n";
  }

  void write_partials(int index) {
    const Statement& statement = program_.statements[index];
    out_ << kEachPack << "{\nconst auto total = cuda::across_teams<"
         << static_cast<int>(statement.reduction) << ">(team, v" << index << "[k]);\n"
         << "const cuda::Long part = cuda::Long(batch) * p.chunks.value + chunk;\n"
         << "if (own == 0 && inside[k]) cuda::store(" << address(statement)
         << ", (part * p.packs + column[k]) * W, total);\n}\n";
  }

  // What a thread stores may be what it has loaded, so the compiler would not move the loads up.
  void write_statements() {
    for (const int stage : {0, 1, 2}) {
      for (int i = 0; i < count(); ++i) {
        const Statement& statement = program_.statements[i];
        const bool is_first = statement.kind == Kind::kLoad && statement.shift() < 0;
        const bool is_last = statement.kind == Kind::kAdd;
        if (stage == (is_first ? 0 : 1 + int{is_last})) write_statement(statement, i);
      }
    }
  }

  void write_statement(const Statement& statement, int index) {
    const std::string target = value(index);
    const std::string first = statement.arguments[0] >= 0 ? value(statement.arguments[0]) : "";
    if (!statement.writes()) declare(statement, index);
    switch (statement.kind) {
      case Kind::kLoad:
        return write_load(statement, index);
      case Kind::kCompute:
        out_ << each(statement.spread);
        return write_compute(statement, target);
      case Kind::kSelect:
        return assign(
            statement, target,
            concat(in_box(statement), " ? ", first, " : ", value(statement.arguments[1])));
      case Kind::kOffset:
        return assign(statement, target,
                      concat(first, " * p.numbers[", statement.number, "] + ",
                             statement.arguments[1] >= 0 ? value(statement.arguments[1]) : "0"));
      case Kind::kDivide:
        return assign(
            statement, target,
            concat(first, " / cuda::number<", type_of(index), ">(p, ", statement.number, ')'));
      case Kind::kReduceRow:
        return write_row_total(statement, target, first);
      case Kind::kReduceTiles:
        out_ << "{\n" << type_of(statement.arguments[0]) << " total;\n";
        write_row_total(statement, "total", first);
        out_ << "if (live && member == 0) static_cast<decltype(total)*>(" << address(statement)
             << ")[(cuda::Long(batch) * p.rows + row) * p.tiles + tile] = total;\n}\n";
        return;
      case Kind::kReduceColumns:
        out_ << kEachPack << kEachLane << "if (live) v" << index
             << "[k][l] = " << combine(statement) << "()(v" << index << "[k][l], " << first
             << ");\n";
        return;
      case Kind::kStoreRow:
        out_ << "if (live && member == 0) " << element(statement) << " = " << first << ";\n";
        return;
      case Kind::kStore:
      case Kind::kAdd:
        return write_store(statement, first);
    }
  }

  void write_row_total(const Statement& statement, const std::string& total,
                       const std::string& term) {
    out_ << total << " = " << combine(statement) << "::identity();\n"
         << kEachPack << kEachLane << "if (inside[k]) " << total << " = " << combine(statement)
         << "()(" << total << ", " << term << ");\n"
         << total << " = cuda::Team{team, 1}.reduce(" << total << ", " << combine(statement)
         << "());\n";
  }

  void declare(const Statement& statement, int index) {
    const std::string type = type_of(index);
    out_ << (statement.spread == Spread::kLane ? concat("cuda::Pack<", type, ", W>") : type) << " v"
         << index << (statement.spread == Spread::kRow ? ";\n" : "[K];\n");
  }

  void assign(const Statement& statement, const std::string& target, const std::string& formula) {
    out_ << each(statement.spread) << target << " = " << formula << ";\n";
  }

  void write_load(const Statement& statement, int index) {
    if (!program_.accesses[statement.access].packed)
      return assign(statement, value(index), element(statement));
    out_ << kEachPack << "{\nconstexpr int l = 0;\nv" << index << "[k] = cuda::load<"
         << type_of(index) << ", W>(" << address(statement) << ", " << offset(statement)
         << ");\n}\n";
  }

  void write_compute(const Statement& statement, const std::string& target) {
    kernels::PointwiseAttrs attrs;
    attrs.op = statement.op;
    attrs.dtype = statement.op_dtype;
    attrs.immediate_mask = statement.immediate_mask;
    using Value = kernels::PointwiseProgram::Value;
    const std::array<Value, kernels::kMaxPointwiseArgs> tensors{
        {{{}, 0}, {{}, 1}, {{}, 2}, {{}, 3}}};
    write_step(out_, kernels::make_step(attrs, statement.dtype, tensors, statement.first_word),
               target, "p.immediates",
               [&](Value tensor) { return value(statement.arguments[tensor.index]); });
  }

  void write_store(const Statement& statement, const std::string& stored) {
    const bool adds = statement.kind == Kind::kAdd;
    out_ << kEachPack << "if (live && inside[k]) {\n";
    if (program_.accesses[statement.access].packed) {
      out_ << "cuda::Pack<" << spell(statement.dtype) << ", W> pack;\n"
           << kEachLane << "pack[l] = " << stored
           << ";\nconstexpr int l = 0;\ncuda::" << (adds ? "add_pack(" : "store(")
           << address(statement) << ", " << offset(statement) << ", pack);\n";
    } else if (adds) {
      out_ << kEachLane << "atomicAdd(&" << element(statement) << ", " << stored << ");\n";
    } else {
      out_ << kEachLane << element(statement) << " = " << stored << ";\n";
    }
    out_ << "}\n";
  }

  static std::string each(Spread spread) {
    return concat(spread != Spread::kRow ? kEachPack : "",
                  spread == Spread::kLane ? kEachLane : "");
  }
  std::string type_of(int index) const { return spell(program_.statements[index].dtype); }
  std::string value(int index) const {
    const Spread spread = program_.statements[index].spread;
    return concat('v', index, spread != Spread::kRow ? "[k]" : "",
                  spread == Spread::kLane ? "[l]" : "");
  }
  std::string combine(const Statement& statement) const {
    return concat("cuda::Combine<", static_cast<int>(statement.reduction), ", ",
                  type_of(statement.arguments[0]), '>');
  }
  std::string coordinate(int axis) const {
    return concat('x', axis, axis < program_.column_axes ? "[k]" : "");
  }

  std::string in_box(const Statement& statement) const {
    std::string test = "(true";
    for (int axis = 0; axis < program_.rank; ++axis) {
      if ((program_.bounded_axes[statement.box] >> axis & 1) == 0) continue;
      const std::string bounds = concat("I(p.boxes[", statement.box, "][", axis, "][");
      test += concat(" && ", coordinate(axis), " >= ", bounds, "0]) && ", coordinate(axis), " < ",
                     bounds, "1])");
    }
    return test + ')';
  }

  static std::string address(const Statement& statement) {
    return concat("p.addresses[", statement.access, ']');
  }
  std::string offset(const Statement& statement) const {
    const int layout = program_.accesses[statement.access].layout;
    const auto [moving_axes, adjacent] = program_.layouts[layout];
    std::string sum = "I(0)";
    for (int axis = program_.rank - 1; axis >= 0; --axis) {
      if ((moving_axes >> axis & 1) == 0) continue;
      sum += concat(" + ", axis == 0 ? "(x0[k] + l)" : coordinate(axis));
      if (axis != 0 || !adjacent) sum += concat(" * I(p.strides[", layout, "][", axis, "])");
    }
    if (statement.shift() >= 0) sum += concat(" + I(", value(statement.shift()), ')');
    if (statement.box < 0) return sum;
    return concat(in_box(statement), " ? ", sum, " : I(p.starts[", statement.access, "])");
  }
  std::string element(const Statement& statement) const {
    return concat("static_cast<", spell(statement.dtype), "*>(", address(statement), ")[",
                  offset(statement), ']');
  }

  const Program& program_;
  std::ostringstream out_;
};

}  // namespace

KernelCode loop_code(const Program& program) {
  const std::string body = Writer(program).run();
  const std::string name = concat(program.name(), '_', stable_hash(body));
  return {
      "loops.cuh", concat("loop<oneflow::math::", name, '>'),
      concat("namespace oneflow::math {\nstruct ", name,
             " {\nstatic OF_DEVICE void run(const cuda::LoopParams& p) {\n", body, "}\n};\n}\n")};
}

}  // namespace oneflow::cuda
