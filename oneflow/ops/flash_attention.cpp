#include <cmath>

#include "oneflow/kernels/attention.h"
#include "oneflow/ops/attention.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/random.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/settings.h"
#include "oneflow/ops/view.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {
namespace {

using kernels::AttentionAttrs;
using O = kernels::AttentionOperand;
using Inputs = AttentionInputs;

// In elements: 16 bytes.
constexpr int64_t kPack = 8;
constexpr int64_t kLargestHead = 256;

// What can be told without asking the kernels.
const char* plain_refusal(const Attention& a) {
  if (a.query.device().is_cpu() || !is_16bit_float(a.query.dtype()))
    return "flash attention takes only float16 and bfloat16 on CUDA";
  for (const Tensor* tensor : {&a.query, &a.key, &a.value}) {
    if (tensor->rank() != 4 || tensor->numel() == 0 || tensor->size(0) != a.query.size(0))
      return "flash attention takes 4 dimensions, none empty, and one batch size";
    if (tensor->size(3) % kPack != 0 || tensor->size(3) > kLargestHead)
      return "flash attention takes heads whose size is a multiple of 8, up to 256";
  }
  if (a.key.size(1) != a.value.size(1) || a.query.size(1) % a.key.size(1) != 0)
    return "flash attention takes one number of heads in the key and value, which divides the "
           "query's";
  if (a.bias.defined() &&
      (needs_grad(a.bias) || a.bias.dtype() != a.query.dtype() || a.key.size(2) % kPack != 0)) {
    return "flash attention takes a mask without a gradient, of bools or in the query's dtype, "
           "over a multiple of 8 keys";
  }
  const auto scale = static_cast<float>(a.scale);
  if (static_cast<float>(a.dropout) == 1 || !std::isnormal(scale) || scale < 0)
    return "flash attention takes a positive scale, and a dropout_p below 1";
  return nullptr;
}

// The tensor itself if its rows are whole packs, as those of the usual views are.
Tensor for_kernel(const Tensor& tensor) {
  bool fits = tensor.strides()[3] == 1;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = tensor.strides()[axis];
    fits = fits && (tensor.shape()[axis] == 1 || (stride >= tensor.size(3) && stride % kPack == 0));
  }
  return fits ? tensor : contiguous(tensor);
}

// The kernels' running maximum must not meet an infinity, nor a number so large that it swallows
// the scores. A row that is low throughout is raised first, which the softmax does not notice.
Tensor finite_bias(const Attention& a) {
  constexpr double kLow = -8192;
  constexpr double kLowest = -49152;
  const Tensor peak = amax(a.bias, Dims{-1}, true);
  Tensor bias = pw::clamp_min(a.bias - pw::where(pw::lt(peak, kLow), peak, 0), kLowest);
  while (bias.rank() < 4) bias = unsqueeze(bias, 0);
  return contiguous(expand(bias, {-1, -1, a.query.size(2), a.key.size(2)}));
}

// `tensors` are the forward kernel's operands.
Operands backward_operands(const TensorList& tensors, const Tensor& grad, const Inputs& grads) {
  Operands operands;
  for (const Tensor& tensor : tensors) operands.push_back(reads(tensor));
  operands.push_back(reads(grad));
  for (const Tensor& tensor : grads) operands.push_back(writes(tensor));
  return operands;
}

Inputs inputs_among(const TensorList& tensors) {
  return {tensors[O::kQuery], tensors[O::kKey], tensors[O::kValue]};
}

Inputs flash_gradients(TensorList tensors, const Tensor& given, const AttentionAttrs& attrs) {
  const GradMode no_grad(false);
  for (const int k : {O::kQuery, O::kKey, O::kValue}) tensors[k] = for_kernel(tensors[k]);
  const Dims& strides = tensors[O::kOutput].strides();
  const Tensor grad = same_order(given.shape(), given.strides(), strides)
                          ? given
                          : clone_with_strides(given, strides);
  Inputs grads = blank_attention_gradients(inputs_among(tensors));
  dispatch(grad.device(), kernels::kAttentionGrad, attrs, backward_operands(tensors, grad, grads));
  return grads;
}

// The same gradients from simple ops, which can be differentiated again.
Inputs composed_gradients(const TensorList& tensors, const Tensor& given,
                          const AttentionAttrs& attrs) {
  const Attention a{tensors[O::kQuery], tensors[O::kKey],
                    tensors[O::kValue], tensors[O::kBias],
                    attrs.scale,        0,
                    attrs.causal,       true};
  const TensorList grads = composed_attention_gradients(a, given, {});
  return {grads[0], grads[1], grads[2]};
}

void backward(Backward& step, const AttentionAttrs& attrs) {
  TensorList tensors;
  for (size_t k = 0; k < O::kForwardCount; ++k) tensors.push_back(step.saved(k));
  const bool composes = grad_enabled() && attrs.dropout == 0;
  const Inputs grads = composes ? composed_gradients(tensors, step.grad(), attrs)
                                : flash_gradients(tensors, step.grad(), attrs);
  step.results.assign(grads.begin(), grads.end());
  if (composes || !grad_enabled()) return;
  record("FlashAttentionBackwardBackward",
         {tensors[O::kQuery], tensors[O::kKey], tensors[O::kValue], step.grad()}, step.results, {},
         [](Backward& /*step*/) {
           fail(ErrorKind::kNotImplemented,
                "flash attention with dropout cannot be differentiated twice. Run it under "
                "nn.attention.sdpa_kernel(SDPBackend.MATH)");
         });
}

}  // namespace

Tensor flash_attention(const Attention& a, std::string& refusal) {
  if (const char* reason = plain_refusal(a)) {
    refusal = reason;
    return {};
  }
  const Device device = a.query.device();
  const bool tracked = needs_grad(a.query, a.key, a.value);
  const AttentionAttrs attrs{static_cast<float>(a.scale), static_cast<float>(a.dropout), a.causal,
                             settings().deterministic_libraries()};
  TensorList tensors(O::kForwardCount);
  tensors[O::kQuery] = for_kernel(a.query);
  tensors[O::kKey] = for_kernel(a.key);
  tensors[O::kValue] = for_kernel(a.value);
  Dims shape = a.query.shape();
  shape.back() = 1;
  if (tracked) tensors[O::kLogSumExp] = blank(shape, DType::kFloat32, device);
  shape.back() = a.value.size(3);
  Tensor result =
      blank(shape, attention_result_strides(tensors[O::kQuery], shape), a.query.dtype(), device);
  tensors[O::kOutput] = result;
  if (a.bias.defined()) {
    const GradMode no_grad(false);
    tensors[O::kBias] = finite_bias(a);
  }
  if (attrs.dropout > 0) {
    // In device memory, so that a new mask is not a new launch.
    tensors[O::kSeed] = random_seeds({1, 1, 1, 1}, device);
    tensors[O::kOffset] = zeros_on(tensors[O::kSeed], {1, 1, 1, 1});
  }

  Operands operands{writes(result), writes(tensors[O::kLogSumExp])};
  for (size_t k = O::kQuery; k < O::kForwardCount; ++k) operands.push_back(reads(tensors[k]));
  refusal = kernels::attention_refusal(device, attrs, operands);
  if (refusal.empty() && tracked) {
    refusal = kernels::attention_refusal(
        device, attrs,
        backward_operands(tensors, result, blank_attention_gradients(inputs_among(tensors))));
  }
  if (!refusal.empty()) return {};

  dispatch(device, kernels::kAttention, attrs, std::move(operands));
  if (tracked) {
    record("FlashAttentionBackward", TensorSpan(&tensors[O::kQuery], 3), {result}, tensors,
           [attrs](Backward& step) { backward(step, attrs); });
  }
  return result;
}

}  // namespace oneflow::ops
