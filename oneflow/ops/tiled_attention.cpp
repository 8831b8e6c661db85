#include "oneflow/kernels/tiled_attention.h"

#include "oneflow/kernels/attention.h"
#include "oneflow/ops/attention.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/draw.h"
#include "oneflow/ops/lookup.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/random.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/settings.h"
#include "oneflow/ops/view.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {
namespace {

using kernels::TiledAttentionAttrs;
using O = kernels::TiledAttentionOperand;

// The dropout of the CPU's kernels follows a twister. The meta device draws nothing.
bool has_tiled_kernels(const Attention& a, const Tensor& mask, int64_t rows_per_key_head) {
  const Device device = a.query.device();
  if (device.is_cpu())
    return !needs_grad(mask) && (a.dropout == 0 || follows_twister(device, nullptr));
  return kernels::gpu_has_tiled_attention(
      device,
      {a.query.dtype(), std::max(a.key.size(-1), a.value.size(-1)),
       std::max(rows_per_key_head, a.key.size(-2)), needs_grad(a.query, a.key, a.value, mask)});
}

int64_t heads_of(const Tensor& tensor) { return tensor.rank() > 2 ? tensor.size(-3) : 1; }

Tensor expanded(const Tensor& tensor, const Dims& shape) {
  return tensor.shape() == shape ? tensor : expand(tensor, shape);
}

// As [batch, heads, rows, columns], where the batch stands for all the dimensions of `outer`.
Tensor with_4_dimensions(Tensor tensor, const Dims& outer, const Dims& inner) {
  if (outer.size() > 1 && tensor.rank() > 3) {
    // Flattening may copy, so the last three are expanded afterwards.
    Dims shape = outer;
    shape.append({tensor.size(-3), tensor.size(-2), tensor.size(-1)});
    tensor = flatten(expanded(tensor, shape), 0, -4);
  }
  return expanded(tensor, {outer.product(), inner[0], inner[1], inner[2]});
}

Tensor with_whole_rows(const Tensor& tensor) {
  return tensor.size(-1) == 1 || tensor.strides().back() == 1 ? tensor : contiguous(tensor);
}

Dims scores_of(const TensorList& tensors) {
  Dims shape = tensors[O::kQuery].shape();
  shape.back() = tensors[O::kKey].size(2);
  return shape;
}

// Those of the three inputs, and then the scores' if it is asked for.
TensorList tiled_gradients(TensorList tensors, const Tensor& given,
                           const TiledAttentionAttrs& attrs, bool of_scores) {
  // Hooks on saved tensors may have changed their strides.
  for (const int k : {O::kOutput, O::kQuery, O::kKey, O::kValue})
    tensors[k] = with_whole_rows(tensors[k]);
  tensors[O::kLogSumExp] = contiguous(tensors[O::kLogSumExp]);
  const Tensor grad = with_whole_rows(given);
  const AttentionInputs of_inputs =
      blank_attention_gradients({tensors[O::kQuery], tensors[O::kKey], tensors[O::kValue]});
  Operands operands;
  for (const Tensor& tensor : tensors) operands.push_back(reads(tensor));
  operands.push_back(reads(grad));
  for (const Tensor& tensor : of_inputs) operands.push_back(writes(tensor));
  TensorList grads(of_inputs.begin(), of_inputs.end());
  if (of_scores) {
    const Tensor to_scores = blank(scores_of(tensors), DType::kFloat32, grad.device());
    operands.push_back(attrs.causal ? updates(fill_(to_scores, 0)) : writes(to_scores));
    grads.push_back(to_scores);
  }
  dispatch(grad.device(), kernels::kTiledAttentionGrad, attrs, std::move(operands));
  return grads;
}

TensorList differentiable_gradients(const TensorList& tensors, const Tensor& given,
                                    const TiledAttentionAttrs& attrs) {
  Attention a{tensors[O::kQuery], tensors[O::kKey], tensors[O::kValue], {},
              attrs.scale,        attrs.dropout,    attrs.causal,       true};
  const Tensor& mask = tensors[O::kMask];
  const Tensor grad = mask.defined() ? given * set_attention_bias(a, mask) : given;
  Tensor kept;
  if (attrs.dropout > 0) {
    kept = blank(scores_of(tensors), DType::kBool, given.device());
    dispatch(given.device(), kernels::kTiledAttentionKept, attrs,
             {writes(kept), reads(tensors[O::kSeed])});
  }
  return composed_attention_gradients(a, grad, kept);
}

void backward(Backward& step, const TiledAttentionAttrs& attrs, const Dims& scores,
              const Dims& mask) {
  constexpr int kMaskInput = 3;
  const bool of_mask = step.wants(kMaskInput);
  TensorList tensors;
  for (size_t k = 0; k < O::kForwardCount; ++k) tensors.push_back(step.saved(k));
  const TensorList grads = grad_enabled() ? differentiable_gradients(tensors, step.grad(), attrs)
                                          : tiled_gradients(tensors, step.grad(), attrs, of_mask);
  std::copy_n(grads.begin(), kMaskInput, step.results.begin());
  if (of_mask) step.results[kMaskInput] = sum_to_size(reshape(grads.back(), scores), mask);
}

}  // namespace

Tensor tiled_attention(const Attention& a, const Tensor& mask, const Dims& scores) {
  const Dims batch = scores.slice(0, scores.size() - 2);
  const int64_t key_heads = std::max(heads_of(a.key), heads_of(a.value));
  const auto fits = [&](const Tensor& tensor) {
    Dims own = tensor.shape().slice(0, tensor.rank() - 2);
    if (a.grouped) own.back() = 1;
    return tensor.numel() != 0 && broadcast_shapes(own, batch) == batch &&
           (heads_of(tensor) == key_heads || heads_of(tensor) == 1);
  };
  const int64_t heads = batch.size() > 0 ? batch.back() : 1;
  if (a.dropout == 1 || scores.product() == 0 || !fits(a.key) || !fits(a.value) ||
      !has_tiled_kernels(a, mask, heads / key_heads * a.query.size(-2))) {
    return {};
  }

  const Dims outer = batch.slice(0, std::max(batch.size() - 1, 0));
  const auto as_operand = [&](const Tensor& tensor, int64_t its_heads) {
    return with_4_dimensions(with_whole_rows(tensor), outer,
                             {its_heads, tensor.size(-2), tensor.size(-1)});
  };
  TensorList tensors(O::kForwardCount);
  const Tensor& query = tensors[O::kQuery] = as_operand(a.query, heads);
  tensors[O::kKey] = as_operand(a.key, key_heads);
  tensors[O::kValue] = as_operand(a.value, key_heads);
  const bool tracked = needs_grad(a.query, a.key, a.value, mask);
  if (mask.defined()) {
    // PyTorch saves a copy of a bool mask, so programs may change theirs.
    const bool copies = tracked && mask.dtype() == DType::kBool;
    // A GPU's threads read neighbouring keys together.
    const bool reorders = !query.device().is_cpu() && mask.dtype() != DType::kBool &&
                          mask.rank() > 0 && is_dense(mask.shape(), mask.strides());
    const Tensor ordered = reorders ? with_whole_rows(mask) : mask;
    tensors[O::kMask] = with_4_dimensions(copies ? clone(without_copies(mask)) : ordered, outer,
                                          scores_of(tensors).slice(1, 4));
  }
  const Device device = query.device();
  if (a.dropout > 0) {
    tensors[O::kSeed] =
        device.is_cpu() ? bernoulli_tape(scores.product()) : random_seeds({1}, device);
  }
  Dims shape = query.shape();
  shape.back() = 2;
  if (tracked) tensors[O::kLogSumExp] = blank(shape, math_dtype(query.dtype()), device);
  shape.back() = a.value.size(-1);
  const bool follows_query = scores.size() == 4 && a.query.rank() == 4;
  const Tensor& result = tensors[O::kOutput] = blank(
      shape, follows_query ? attention_result_strides(a.query, shape) : contiguous_strides(shape),
      query.dtype(), device);

  const TiledAttentionAttrs attrs{a.scale, a.dropout, a.causal,
                                  settings().deterministic_libraries()};
  Operands operands{writes(result), writes(tensors[O::kLogSumExp])};
  for (size_t k = O::kQuery; k < O::kForwardCount; ++k) operands.push_back(reads(tensors[k]));
  dispatch(device, kernels::kTiledAttention, attrs, std::move(operands));
  if (tracked) {
    record("TiledAttentionBackward", {query, tensors[O::kKey], tensors[O::kValue], mask}, {result},
           tensors,
           [attrs, scores, mask_shape = mask.defined() ? mask.shape() : Dims()](Backward& step) {
             backward(step, attrs, scores, mask_shape);
           });
  }
  Dims wanted = scores;
  wanted.back() = shape.back();
  return wanted == shape ? result : view(result, wanted);
}

}  // namespace oneflow::ops
