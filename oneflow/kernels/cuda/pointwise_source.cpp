#include "oneflow/kernels/cuda/pointwise_source.h"

#include <ostream>
#include <sstream>
#include <utility>

#include "oneflow/kernels/cuda/hash.h"
#include "oneflow/kernels/cuda/launcher.h"

namespace oneflow::cuda {
namespace {

using Step = PointwiseChain::Step;
using Value = PointwiseChain::Value;

std::string cast_to(DType dtype, const std::string& expression) {
  return concat("cuda::cast<", spell(dtype), ">(", expression, ')');
}

std::string argument_of(const Step& step, int position) {
  const Value value = step.arguments[position];
  const DType math = formula_dtype(step.dtype);
  if (value.kind == Value::Kind::kImmediate) {
    const char* member = math == DType::kFloat32   ? "as_float"
                         : math == DType::kFloat64 ? "as_double"
                                                   : "as_long";
    return concat("immediates[", value.index, "].", member);
  }
  const char* prefix = value.kind == Value::Kind::kInput ? "input" : "step";
  return cast_to(step.dtype, concat(prefix, value.index));
}

void write_step(std::ostream& out, const Step& step, size_t index) {
  const kernels::PointwiseInfo& info = kernels::info_of(step.op);
  out << "    " << spell(step.result) << " step" << index << ";\n    {\n"
      << "      using T = " << spell(formula_dtype(step.dtype)) << ";\n";
  std::string value = info.formula;
  if (step.op == kernels::PointwiseOp::copy) {
    // A detour through T could change the bits of a NaN.
    value = argument_of(step, 0);
  } else {
    for (int i = 0; i < info.arity; ++i) {
      const char name = static_cast<char>('a' + i);
      out << "      const T " << name << " = cuda::cast<T>(" << argument_of(step, i) << ");\n";
    }
  }
  const DType rounded = info.rule == kernels::TypeRule::kPredicate ? DType::kBool : step.dtype;
  out << "      step" << index << " = " << cast_to(step.result, cast_to(rounded, value))
      << ";\n    }\n";
}

// The members of a Formula: see device/pointwise.cuh.
std::string formula_members(const PointwiseChain& chain) {
  std::ostringstream out;
  out << "  using Output = " << spell(chain.steps.back().result) << ";\n"
      << "  static OF_DEVICE Output apply(const cuda::Immediate* immediates";
  for (size_t i = 0; i < chain.inputs.size(); ++i) {
    out << ", " << spell(chain.inputs[i]) << " input" << i;
  }
  out << ") {\n";
  for (size_t i = 0; i < chain.steps.size(); ++i) write_step(out, chain.steps[i], i);
  out << "    return step" << chain.steps.size() - 1 << ";\n  }\n";
  return out.str();
}

}  // namespace

KernelCode pointwise_code(const PointwiseChain& chain, PointwiseWalk walk) {
  constexpr const char* kKernels[] = {"pointwise_dense", "pointwise_strided", "pointwise_tiled"};
  const std::string members = formula_members(chain);
  // The ops' names make a profile readable, and the hash keeps formulas apart.
  std::string formula;
  for (const Step& step : chain.steps) formula += concat(kernels::info_of(step.op).name, '_');
  formula += stable_hash(members);

  std::string name = concat(kKernels[static_cast<int>(walk.path)], "<oneflow::math::", formula,
                            ", ", int{walk.width});
  for (size_t i = 0; i < chain.inputs.size(); ++i) {
    name += concat(", oneflow::cuda::Input<", spell(chain.inputs[i]), ", ", i + 1, ", ",
                   spell((walk.repeat_mask >> i & 1) != 0), '>');
  }
  return {"pointwise.cuh", name + '>',
          concat("namespace oneflow::math {\nstruct ", formula, " {\n", members, "};\n}\n")};
}

PointwiseChain single_op_chain(const kernels::PointwiseAttrs& attrs, DType output,
                               std::vector<DType> inputs) {
  Step step{attrs.op, attrs.dtype, output, {}};
  int used = 0;
  for (int i = 0; i < kernels::info_of(attrs.op).arity; ++i) {
    const bool immediate = (attrs.immediate_mask >> i & 1) != 0;
    step.arguments[i] =
        immediate ? Value{Value::Kind::kImmediate, i} : Value{Value::Kind::kInput, used++};
  }
  OF_ASSERT(std::cmp_equal(used, inputs.size()));
  return {std::move(inputs), {step}};
}

}  // namespace oneflow::cuda
