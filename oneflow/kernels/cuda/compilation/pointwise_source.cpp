#include "oneflow/kernels/cuda/compilation/pointwise_source.h"

#include <ostream>
#include <sstream>
#include <string>
#include <tuple>
#include <utility>

#include "oneflow/kernels/cuda/compilation/hash.h"
#include "oneflow/kernels/cuda/compilation/launcher.h"
#include "oneflow/kernels/cuda/device/formula.cuh"

namespace oneflow::cuda {
namespace {

using kernels::PointwiseProgram;
using Step = PointwiseProgram::Step;
using Value = PointwiseProgram::Value;

static_assert(kImmediateWords == std::tuple_size_v<kernels::Immediates>);

std::string cast_to(DType dtype, const std::string& expression) {
  return concat("cuda::cast<", spell(dtype), ">(", expression, ')');
}

std::string element_of(Value value) {
  return value.kind == Value::Kind::kInput ? concat("in.input", int{value.index}, "[lane]")
                                           : concat("step", int{value.index});
}

void write_packs(std::ostream& out, const PointwiseProgram& program) {
  out << "  template <int kWidth>\n  struct Inputs {\n";
  for (int i = 0; i < program.inputs.size(); ++i) {
    out << "    cuda::Pack<" << spell(program.inputs[i]) << ", kWidth> input" << i << ";\n";
  }
  out << "  };\n  template <int kWidth>\n  struct Outputs {\n";
  for (int i = 0; i < program.outputs.size(); ++i) {
    out << "    cuda::Pack<" << spell(program.dtype_of(program.outputs[i])) << ", kWidth> output"
        << i << ";\n";
  }
  out << "  };\n";
}

void write_fetch(std::ostream& out, const PointwiseProgram& program, unsigned repeat_mask) {
  out << "  template <int kWidth, class Arguments, class Offset>\n"
      << "  static OF_DEVICE Inputs<kWidth> fetch(const Arguments& arguments, Offset offset) {\n"
      << "    return {\n";
  for (int i = 0; i < program.inputs.size(); ++i) {
    const int k = program.outputs.size() + i;
    out << "        cuda::" << ((repeat_mask >> i & 1U) != 0 ? "load_repeated<" : "load<")
        << spell(program.inputs[i]) << ", kWidth>(arguments.operands[" << k << "], offset(" << k
        << ")),\n";
  }
  out << "    };\n  }\n";
}

void write_apply(std::ostream& out, const PointwiseProgram& program) {
  out << "  template <int kWidth, class Arguments>\n"
      << "  static OF_DEVICE Outputs<kWidth> apply(const Arguments& arguments,\n"
      << "                                         const Inputs<kWidth>& in) {\n"
      << "    Outputs<kWidth> out;\n#pragma unroll\n"
      << "    for (int lane = 0; lane < kWidth; ++lane) {\n";
  for (int i = 0; i < program.steps.size(); ++i) {
    out << "      " << spell(program.steps[i].result) << " step" << i << ";\n";
    write_step(out, program.steps[i], concat("step", i), "arguments.immediates", element_of);
  }
  for (int i = 0; i < program.outputs.size(); ++i) {
    out << "      out.output" << i << "[lane] = " << element_of(program.outputs[i]) << ";\n";
  }
  out << "    }\n    return out;\n  }\n";
}

void write_store(std::ostream& out, const PointwiseProgram& program) {
  out << "  template <int kWidth, class Arguments, class Offset>\n"
      << "  static OF_DEVICE void store(const Arguments& arguments, Offset offset,\n"
      << "                              const Outputs<kWidth>& out) {\n";
  for (int k = 0; k < program.outputs.size(); ++k) {
    out << "    cuda::store(arguments.operands[" << k << "], offset(" << k << "), out.output" << k
        << ");\n";
  }
  out << "  }\n";
}

struct Formula {
  std::string name;
  std::string definition;
};

Formula formula_of(const PointwiseProgram& program, unsigned repeat_mask) {
  std::ostringstream members;
  members << "  static constexpr int kOperands = " << program.operand_count()
          << ";\n  static constexpr unsigned kRepeats = " << (repeat_mask << program.outputs.size())
          << ";\n";
  write_packs(members, program);
  write_fetch(members, program, repeat_mask);
  write_apply(members, program);
  write_store(members, program);
  // The ops' names make a profile readable, and the hash keeps formulas apart.
  const std::string name = concat(program.name(), '_', stable_hash(members.str()));
  return {"oneflow::math::" + name,
          concat("namespace oneflow::math {\nstruct ", name, " {\n", members.str(), "};\n}\n")};
}

}  // namespace

void write_step(std::ostream& out, const Step& step, const std::string& target,
                const char* immediates, const std::function<std::string(Value)>& tensor) {
  const auto argument = [&](int position) {
    const Value value = step.arguments[position];
    if (value.kind != Value::Kind::kImmediate) return cast_to(step.dtype, tensor(value));
    return concat("cuda::immediate<T>(", immediates, ", ", int{value.index}, ')');
  };
  const kernels::PointwiseInfo& info = kernels::info_of(step.op);
  out << "      {\n        using T = " << spell(compute_dtype(step.dtype)) << ";\n";
  std::string value = info.formula;
  if (step.op == kernels::PointwiseOp::copy) {
    // A detour through T could change the bits of a NaN.
    value = argument(0);
  } else {
    for (int i = 0; i < info.arity; ++i) {
      const char name = static_cast<char>('a' + i);
      out << "        const T " << name << " = cuda::cast<T>(" << argument(i) << ");\n";
    }
  }
  const DType rounded = info.rule == kernels::TypeRule::kPredicate ? DType::kBool : step.dtype;
  out << "        " << target << " = " << cast_to(step.result, cast_to(rounded, value))
      << ";\n      }\n";
}

KernelCode pointwise_code(const PointwiseProgram& program, PointwiseWalk walk, int capacity) {
  constexpr const char* kKernels[] = {"pointwise_dense", "pointwise_strided", "pointwise_tiled",
                                      "pointwise_lists"};
  Formula formula = formula_of(program, walk.repeat_mask);
  return {"pointwise.cuh",
          concat(kKernels[static_cast<int>(walk.path)], '<', formula.name, ", ", int{walk.width},
                 ", ", capacity, '>'),
          std::move(formula.definition)};
}

KernelCode with_formula(KernelCode kernel, const PointwiseProgram& program) {
  Formula formula = formula_of(program, 0);
  OF_ASSERT(kernel.name.ends_with('>') && kernel.definitions.empty());
  kernel.name.insert(kernel.name.size() - 1, ", " + formula.name);
  kernel.definitions = std::move(formula.definition);
  return kernel;
}

}  // namespace oneflow::cuda
