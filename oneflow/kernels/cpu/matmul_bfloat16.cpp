#include "oneflow/kernels/cpu/matmul_bfloat16.h"

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>
#include <unordered_map>

#include "oneflow/kernels/matmul.h"

namespace oneflow::kernels::cpu {
namespace {

// oneDNN generates code for each new shape, which takes longer than a smaller product does.
constexpr double kFewestMultiplications = 1 << 20;

bool has_bfloat16() {
  constexpr auto kWanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  static const bool has =
      (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kWanted) == kWanted;
  return has;
}

dnnl::memory::desc describe(const Dims& shape, Dims strides, DType dtype) {
  if (shape[0] == 1) strides[0] = std::max(shape[1] * strides[1], shape[2] * strides[2]);
  using enum dnnl::memory::data_type;
  return {{shape.begin(), shape.end()},
          dtype == DType::kFloat32 ? f32 : bf16,
          dnnl::memory::dims(strides.begin(), strides.end())};
}

// Its quick kernels take no other strides.
bool is_packed(const vm::Operand& factor) {
  const Dims& shape = factor.shape;
  const Dims& strides = factor.strides;
  return (shape[0] == 1 || strides[0] == shape[1] * shape[2]) &&
         ((strides[2] == 1 && strides[1] == shape[2]) ||
          (strides[1] == 1 && strides[2] == shape[1]));
}

}  // namespace

bool multiply_in_bfloat16(vm::KernelContext& ctx) {
  using O = MatmulOperand;
  const vm::Operand& output = ctx.operands[O::kOutput];
  const vm::Operand& a = ctx.operands[O::kA];
  const vm::Operand& b = ctx.operands[O::kB];
  const vm::Operand bias =
      ctx.operands.size() > O::kAddend ? ctx.operands[O::kAddend] : vm::Operand{};
  if (a.dtype != DType::kBFloat16 || !has_bfloat16() || bias.rank() > 1 ||
      ctx.attrs<MatmulAttrs>().alpha != 1 || !is_packed(a) || !is_packed(b) ||
      static_cast<double>(output.numel()) * static_cast<double>(a.shape[2]) <
          kFewestMultiplications) {
    return false;
  }
  try {
    thread_local const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    thread_local const dnnl::stream stream(engine);
    std::unordered_map<int, dnnl::memory> arguments;
    const auto bind = [&](int role, const vm::Operand& operand, const Dims& shape,
                          const Dims& strides) {
      const dnnl::memory::desc layout = describe(shape, strides, operand.dtype);
      arguments[role] = dnnl::memory(layout, engine, operand.data);
      return layout;
    };
    const int64_t columns = output.shape[2];
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const dnnl::matmul::primitive_desc chosen(
        engine, bind(DNNL_ARG_SRC, a, a.shape, a.strides),
        bind(DNNL_ARG_WEIGHTS, b, b.shape, b.strides),
        bias.present() ? bind(DNNL_ARG_BIAS, bias, {1, 1, columns}, {columns, columns, 1})
                       : dnnl::memory::desc(),
        bind(DNNL_ARG_DST, output, output.shape, output.strides), attributes, true);
    if (!chosen || std::string_view(chosen.impl_info_str()).starts_with("ref")) return false;
    if (const size_t bytes = chosen.scratchpad_desc().get_size(); bytes != 0)
      arguments[DNNL_ARG_SCRATCHPAD] = {chosen.scratchpad_desc(), engine, ctx.scratch(bytes)};
    dnnl::matmul(chosen).execute(stream, arguments);
    return true;
  } catch (const dnnl::error& error) {
    fail(error.status == dnnl_out_of_memory ? ErrorKind::kOutOfMemory : ErrorKind::kRuntime,
         "oneDNN failed to multiply ", a.shape, " by ", b.shape, ": ", error.what());
  }
}

}  // namespace oneflow::kernels::cpu
