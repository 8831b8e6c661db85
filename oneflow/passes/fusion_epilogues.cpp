#include "oneflow/passes/fusion_epilogues.h"

#include <algorithm>

#include "oneflow/common/strides.h"
#include "oneflow/kernels/conv.h"
#include "oneflow/kernels/cross_entropy.h"
#include "oneflow/kernels/matmul.h"

namespace oneflow::passes {
namespace {

using kernels::ConvEpilogueAttrs;
using kernels::PointwiseAttrs;
using kernels::PointwiseOp;
using vm::Instruction;
using vm::Operand;

// Operands of kernels::kConvWithEpilogue.
enum : uint8_t { kShift = 3, kScale, kResidual, kConvOperands };
// Another branch of the network may lie between a convolution and its residual.
constexpr int kLongestSearch = 16;

bool lies_alike(const Operand& a, const Operand& b) {
  return a.shape == b.shape && a.dtype == b.dtype && same_order(a.shape, a.strides, b.strides);
}

bool is_whole_row_major(const Operand& operand) {
  return vm::covers_storage(operand) && is_contiguous(operand.shape, operand.strides);
}

bool is_float_per_channel(const Operand& operand) {
  Dims strides = Dims::filled(operand.rank(), 0);
  strides[1] = 1;
  return operand.dtype == DType::kFloat32 && same_order(operand.shape, operand.strides, strides);
}

Operand as_vector(const Operand& operand) {
  return {operand.storage, operand.offset, {operand.shape[1]}, {1}, operand.dtype};
}

// These three take the op into `epilogue`, whose operand 0 is the result so far, or return false.
bool add_cast(Epilogue& epilogue, const PointwiseAttrs& attrs, std::span<const Operand> operands) {
  Operand& result = epilogue.operands[0];
  if (attrs.op != PointwiseOp::copy || operands.size() != 2 || result.dtype != DType::kFloat32 ||
      operands[1].dtype != result.dtype || !is_16bit_float(operands[0].dtype) ||
      (attrs.dtype != result.dtype && attrs.dtype != operands[0].dtype) ||
      !is_whole_row_major(result) || !std::ranges::all_of(operands, is_whole_row_major)) {
    return false;
  }
  result.dtype = operands[0].dtype;
  return true;
}

bool add_relu(Epilogue& epilogue, const PointwiseAttrs& attrs, std::span<const Operand> operands) {
  const auto is_like_result = [&](const Operand& operand) {
    return operand.dtype == epilogue.operands[0].dtype && is_whole_row_major(operand);
  };
  if (attrs.op != PointwiseOp::relu || attrs.dtype != epilogue.operands[0].dtype ||
      !std::ranges::all_of(operands, is_like_result) ||
      operands[1].storage != epilogue.operands[0].storage) {
    return false;
  }
  epilogue.kernel = &kernels::kMatmulWithRelu;
  return true;
}

bool add_to_conv(Epilogue& epilogue, const PointwiseAttrs& attrs,
                 std::span<const Operand> operands) {
  std::vector<Operand>& conv = epilogue.operands;
  auto state = epilogue.attributes.as<ConvEpilogueAttrs>();
  const auto is_result = [&](const Operand& operand) {
    return operand.storage == conv[0].storage && lies_alike(operand, conv[0]);
  };
  if (state.relu || !lies_alike(operands[0], conv[0])) return false;
  if (attrs.op == PointwiseOp::relu && attrs.dtype == conv[0].dtype && is_result(operands[1])) {
    state.relu = true;
    epilogue.attributes = vm::Attributes(state);
    return true;
  }
  if (conv[kResidual].present()) return false;
  if (attrs.op == PointwiseOp::add && attrs.dtype == conv[0].dtype && operands.size() == 3) {
    const Operand& other = operands[is_result(operands[1]) ? 2 : 1];
    if (!lies_alike(other, conv[0]) || other.storage == conv[0].storage ||
        other.storage == operands[0].storage ||
        !is_result(operands[&other == &operands[1] ? 2 : 1])) {
      return false;
    }
    conv[kResidual] = other;
    return true;
  }
  if (attrs.op != PointwiseOp::addcmul || attrs.dtype != DType::kFloat32 ||
      conv[kShift].present() || attrs.immediate_mask != 0b1000 ||
      attrs.immediates[3].to_double() != 1 || !is_result(operands[2]) ||
      !is_float_per_channel(operands[1]) || !is_float_per_channel(operands[3])) {
    return false;
  }
  conv[kShift] = as_vector(operands[1]);
  conv[kScale] = as_vector(operands[3]);
  return true;
}

bool is_conv(const Instruction& instruction) {
  return instruction.is(kernels::kConv) || instruction.is(kernels::kConvWithEpilogue);
}

Epilogue unchanged(const Instruction& head) {
  Epilogue epilogue{head.kernel, head.attributes, head.operands};
  if (head.is(kernels::kConv)) {
    epilogue.kernel = &kernels::kConvWithEpilogue;
    epilogue.attributes =
        vm::Attributes(ConvEpilogueAttrs{head.attributes.as<kernels::ConvAttrs>()});
    epilogue.operands.resize(kConvOperands);
  }
  return epilogue;
}

}  // namespace

bool takes_epilogue(const Instruction& instruction) {
  if (instruction.is(kernels::kCrossEntropyGrad))
    return instruction.operands[0].dtype == DType::kFloat32;
  return is_conv(instruction) && is_16bit_float(instruction.operands[0].dtype) &&
         !instruction.attributes.as<kernels::ConvAttrs>().deterministic;
}

bool takes_relu(const Instruction& instruction) {
  constexpr int64_t kFewestElements = int64_t{1} << 18;
  return instruction.is(kernels::kMatmul) &&
         instruction.operands.size() <= kernels::MatmulOperand::kSumsOfA &&
         is_16bit_float(instruction.operands[0].dtype) &&
         instruction.operands[0].numel() >= kFewestElements &&
         !instruction.attributes.as<kernels::MatmulAttrs>().deterministic;
}

Epilogue fold_epilogue(Hoist& hoist) {
  const Instruction& head = hoist.head();
  Epilogue epilogue = unchanged(head);
  const auto add = is_conv(head) ? add_to_conv : head.is(kernels::kMatmul) ? add_relu : add_cast;
  const std::optional<uint64_t> checks = hoist.checks_of(head);
  if (!checks || head.operands[0].storage->data != nullptr || !vm::covers_storage(head.operands[0]))
    return epilogue;
  for (const Instruction* next = hoist.next();
       next != nullptr && hoist.passed_over() <= kLongestSearch; next = hoist.next()) {
    const vm::Storage* const result = epilogue.operands[0].storage;
    if (std::ranges::count(next->operands, result, &Operand::storage) == 0) continue;
    const std::optional<uint64_t> own = hoist.checks_of(*next);
    if (!next->is(kernels::kPointwise) || !own || (*own & ~*checks) != 0) break;
    const Operand& output = next->operands[0];
    const bool in_place = output.storage == result;
    Epilogue longer = epilogue;
    if ((!in_place && (output.storage->data != nullptr || !vm::covers_storage(output))) ||
        !add(longer, next->attributes.as<PointwiseAttrs>(), next->operands)) {
      break;
    }
    hoist.take();
    const bool is_spared = in_place || hoist.find_dead({&result, 1}) != 0;
    if (!is_spared || !hoist.is_independent(*next)) {
      hoist.put_back(hoist.position());
      epilogue.is_blocked = is_spared;
      break;
    }
    longer.operands[0].storage = output.storage;
    longer.unwritten += int{!in_place};
    epilogue = std::move(longer);
  }
  return epilogue;
}

}  // namespace oneflow::passes
