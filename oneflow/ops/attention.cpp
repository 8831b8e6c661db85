#include "oneflow/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "oneflow/common/logging.h"
#include "oneflow/common/recurrence.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/matmul.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/random.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/rules.h"
#include "oneflow/ops/same_choices.h"
#include "oneflow/ops/settings.h"
#include "oneflow/ops/softmax.h"
#include "oneflow/ops/view.h"
#include "oneflow/vm/replay/signature.h"

namespace oneflow::ops {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// Returns the shape of the scores.
Dims check_arguments(const Attention& a) {
  const int least = a.grouped ? 3 : 2;
  for (const Tensor* tensor : {&a.query, &a.key, &a.value}) {
    check_same_dtype_and_device(a.query, *tensor);
    if (tensor->rank() >= least) continue;
    fail(tensor->rank() < 2 ? ErrorKind::kRuntime : ErrorKind::kIndex, "expected at least ", least,
         " dimensions, but the query, key and value are ", a.query.shape(), ", ", a.key.shape(),
         " and ", a.value.shape());
  }
  check_floating(a.query);
  OF_CHECK(a.query.size(-1) == a.key.size(-1), "the query ", a.query.shape(), " and the key ",
           a.key.shape(), " differ in their last dimension");
  OF_CHECK(a.key.size(-2) == a.value.size(-2), "the key ", a.key.shape(), " and the value ",
           a.value.shape(), " differ in length");
  OF_CHECK(a.dropout >= 0 && a.dropout <= 1, "dropout_p must be from 0 to 1, but is ", a.dropout);

  const auto batch_of = [&](const Tensor& tensor) {
    Dims batch = tensor.shape().slice(0, tensor.rank() - 2);
    if (!a.grouped) return batch;
    const int64_t heads = a.query.size(-3);
    OF_CHECK(batch.back() == heads || (batch.back() > 0 && heads % batch.back() == 0), "the ",
             batch.back(), " heads of the key or value do not divide the query's ", heads);
    batch.back() = heads;
    return batch;
  };
  Dims scores = broadcast_shapes(batch_of(a.query), batch_of(a.key));
  broadcast_shapes(scores, batch_of(a.value));
  scores.append({a.query.size(-2), a.key.size(-2)});
  return scores;
}

// Which keys each query may see.
Tensor causal_mask(const Attention& a) {
  const Device device = a.query.device();
  return pw::le(positions_up_to(a.key.size(-2), device),
                unsqueeze(positions_up_to(a.query.size(-2), device), 1));
}

// The key or the value in math_dtype(), with a head for each of the query's.
Tensor widened_per_head(const Attention& a, const Tensor& tensor) {
  Tensor wide = widened(tensor);
  if (!a.grouped || tensor.size(-3) == a.query.size(-3)) return wide;
  Dims shape = tensor.shape();
  shape.insert(tensor.rank() - 2, a.query.size(-3) / tensor.size(-3));
  return flatten(expand(unsqueeze(wide, -3), shape), -4, -3);
}

// The softmax of the scores, in math_dtype() and before dropout.
Tensor attention_weights(const Attention& a) {
  const Tensor query = widened_per_head(a, a.query) * a.scale;
  Tensor scores = matmul(query, transpose(widened_per_head(a, a.key), -1, -2));
  if (a.causal) scores = pw::where(causal_mask(a), scores, kMasked);
  if (a.bias.defined()) scores = scores + a.bias;
  return softmax(scores, -1);
}

void check_mask(const Attention& a, const Tensor& mask, const Dims& scores) {
  check_same_device(a.query, mask);
  const DType dtype = a.query.dtype();
  OF_CHECK(mask.dtype() == DType::kBool || mask.dtype() == DType::kFloat32 || mask.dtype() == dtype,
           "attn_mask must be bool, float32 or the query's ", dtype, ", but is ", mask.dtype());
  OF_CHECK(broadcast_shapes(mask.shape(), scores) == scores, "attn_mask has shape ", mask.shape(),
           ", which does not broadcast to that of the scores, ", scores);
}

// Whether the problem has been among the latest few so often that no one step explains it.
bool keeps_coming_back(const Attention& a, const Dims& scores) {
  constexpr size_t kRemembered = 16;
  constexpr uint64_t kCalls = 192;
  static const bool adapts = env_flag("ONEFLOW_AUTOTUNE", true);
  if (!adapts || settings().deterministic_libraries() || SameChoices::are_needed()) return false;
  uint64_t problem = a.query.size(-1);
  for (const int64_t size : scores) problem = vm::hash_mix(problem, size);
  static auto& problems = *new Histories(kRemembered);
  return problems.note(problem).sightings >= kCalls;
}

// cuDNN's kernels are the quicker on a large problem without a mask or dropout, but each new length
// takes it half a second to compile. Lengths that are round are few.
bool suits_cudnn(const Attention& a, const Dims& scores) {
  constexpr int64_t kRoundLength = 128;
  constexpr double kManyProducts = 0x1p31;
  const double products =
      static_cast<double>(scores.product()) * static_cast<double>(a.query.size(-1));
  if (a.dropout != 0 || products < kManyProducts || a.query.size(-2) < kRoundLength) return false;
  return (a.query.size(-2) % kRoundLength == 0 && a.key.size(-2) % kRoundLength == 0) ||
         keeps_coming_back(a, scores);
}

Tensor composed_attention(const Attention& a, bool follows_query) {
  const Tensor weights = dropout(attention_weights(a), a.dropout, true, false);
  Tensor result = to_dtype(matmul(weights, widened_per_head(a, a.value)), a.query.dtype());
  if (!follows_query || result.rank() != 4 || a.query.rank() != 4) return result;
  const Dims strides = attention_result_strides(a.query, result.shape());
  return same_order(result.shape(), result.strides(), strides)
             ? result
             : clone_with_strides(result, strides);
}

// PyTorch's fused kernels take only such problems. Of the others it does not save the result, which
// programs may therefore change in place.
bool may_save_result(const Attention& a) {
  const bool on_cpu = a.query.device().is_cpu();
  const bool groups = a.grouped && (on_cpu || is_16bit_float(a.query.dtype()));
  const auto agree = [&](const Tensor& other) {
    return other.rank() == 4 && other.size(0) == a.query.size(0) &&
           (groups || other.size(1) == a.query.size(1)) && other.size(3) == a.query.size(3) &&
           other.strides().back() == 1;
  };
  return a.query.rank() == 4 && agree(a.query) && agree(a.key) && agree(a.value) &&
         (a.dropout == 0 || !on_cpu);
}

Tensor attend(Attention a, const Tensor& mask, const Dims& scores) {
  const Settings& allowed = settings();
  // PyTorch's flash and memory-efficient kernels also take float32, and the first the CPU.
  const bool general = allowed.flash_attention || allowed.efficient_attention;
  std::string refusal = "every back end is switched off";
  Tensor result;
  if (general && allowed.cudnn_attention && !mask.defined() && suits_cudnn(a, scores))
    result = flash_attention(a, refusal);
  if (general && !result.defined()) result = tiled_attention(a, mask, scores);
  if (result.defined()) return needs_grad(result) && !may_save_result(a) ? clone(result) : result;

  const Tensor kept =
      mask.defined() && scores.product() != 0 ? set_attention_bias(a, mask) : Tensor();
  if (!general && allowed.cudnn_attention) result = flash_attention(a, refusal);
  if (!result.defined()) {
    OF_CHECK(general || allowed.math_attention, "No available kernel: ", refusal,
             ". Allow SDPBackend.MATH");
    result = composed_attention(a, general || allowed.cudnn_attention);
  }
  return kept.defined() ? result * kept : result;
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const OptionalTensor& mask, double dropout_p, bool causal,
                                    std::optional<double> scale, bool grouped) {
  Attention a{query, key, value, {}, 1, dropout_p, causal, grouped};
  const Dims scores = check_arguments(a);
  a.scale = scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
  if (mask.defined()) check_mask(a, mask, scores);
  return attend(std::move(a), mask, scores);
}

// By batch and by head; and by query, unless a causal mask counts their positions.
void split_attention(SplitCall& call) {
  const Dims& output = call.output();
  const int queries = output.size() - 2;
  const Tensor mask = call.tensor("attn_mask");
  for (int dim = 0; dim < queries; ++dim) {
    const bool shared_heads = call.flag("enable_gqa") && dim == queries - 1;
    call.offer(Sbp::split(dim), [&](Operand operand, const Tensor& tensor) {
      const bool in_groups = shared_heads && operand.parameter < 3 && tensor.size(-3) > 1;
      return in_groups ? Sbp::split(tensor.rank() - 3) : aligned(tensor, output, dim);
    });
  }
  if (call.flag("is_causal")) return;
  call.offer(Sbp::split(queries), {{"query", Sbp::split(call.first().rank() - 2)},
                                   {"attn_mask", aligned(mask, output, queries)}});
}

// Zero if the query, the key or the value has too few dimensions.
int rank_of_scores(const OpCall& call) {
  const auto [least, most] =
      std::minmax({call.at({0}).rank(), call.at({1}).rank(), call.at({2}).rank()});
  return least < (call.flag("enable_gqa") ? 3 : 2) ? 0 : most;
}

std::optional<Value> batch_attention(BatchCall& call) {
  const int rank = rank_of_scores(call.sample);
  const Tensor mask = call.sample.tensor("attn_mask");
  if (rank == 0 || (mask.defined() && mask.rank() > rank)) return std::nullopt;
  const bool shares_mask =
      !call.is_batched("attn_mask") && mask.defined() && (mask.rank() < 4 || mask.size(0) == 1);
  int64_t count = 1;
  call.for_each_tensor([&](Operand operand, Tensor& tensor) {
    if (operand.parameter > 2 && shares_mask) return;
    tensor = with_sample_rank(call.spread(operand), rank);
    if (tensor.size(1) != 1) count = tensor.size(1);
  });
  if (rank != 4) return call.run();
  // The fused kernels take four dimensions.
  call.for_each_tensor([&](Operand /*operand*/, Tensor& tensor) {
    if (tensor.rank() <= rank) return;
    tensor = invoke(
        "flatten", {invoke("expand", {tensor, Dims{-1, count, -1, -1, -1}}), Scalar(0), Scalar(1)});
  });
  return invoke("unflatten", {call.run(), Scalar(0), Dims{call.size, count}});
}

std::optional<Value> decompose_attention(const OpCall& call) {
  if (rank_of_scores(call) == 0) return std::nullopt;
  const Tensor& query = call.first();
  const DType wide = math_dtype(query.dtype());
  const auto per_head = [&](int parameter) {
    Tensor tensor = invoke("to", {call.at({parameter}), wide});
    if (!call.flag("enable_gqa") || tensor.size(-3) == query.size(-3)) return tensor;
    const int64_t repeats = query.size(-3) / std::max<int64_t>(tensor.size(-3), 1);
    return invoke("repeat_interleave", {tensor, Scalar(repeats), Scalar(-3)});
  };
  const Scalar scale =
      call.has("scale") ? call.number("scale") : 1 / std::sqrt(static_cast<double>(query.size(-1)));
  Tensor scores = invoke("matmul", {invoke("mul", {per_head(0), scale}),
                                    invoke("transpose", {per_head(1), Scalar(-2), Scalar(-1)})});
  if (call.flag("is_causal")) {
    const Tensor all =
        invoke("new_ones", {query, Dims{scores.size(-2), scores.size(-1)}, DType::kBool});
    scores = invoke("where", {invoke("tril", {all}), scores, Scalar(kMasked)});
  }
  Tensor sees_none;
  if (const Tensor mask = call.tensor("attn_mask"); mask.defined() && scores.numel() != 0) {
    scores = mask.dtype() == DType::kBool ? invoke("where", {mask, scores, Scalar(kMasked)})
                                          : invoke("add", {scores, mask});
    sees_none = invoke("all", {invoke("eq", {scores, Scalar(kMasked)}), Dims{-1}, Scalar(true)});
    scores = invoke("masked_fill", {scores, sees_none, Scalar(0)});
  }
  Tensor weights = invoke("softmax", {scores, Scalar(-1)});
  if (sees_none.defined()) weights = invoke("masked_fill", {weights, sees_none, Scalar(0)});
  if (call.draws()) weights = invoke("dropout", {weights, call["dropout_p"]});
  const Tensor result = invoke("matmul", {weights, per_head(2)});
  // Any other dtype is autocast's.
  return result.dtype() == wide ? invoke("to", {result, query.dtype()}) : result;
}

const OpTable table{
    def("scaled_dot_product_attention(query, key, value, attn_mask=None, dropout_p=0.0, "
        "is_causal=False, *, scale=None, enable_gqa=False)",
        kHidden, scaled_dot_product_attention,
        "dropout(softmax(scale * query @ key.mT + attn_mask)) @ value. A bool mask says which keys "
        "each query sees.",
        {.autocast = {AutocastPolicy::kLower, AutocastPolicy::kLower},
         .split = split_attention,
         .batch = batch_attention,
         .decompose = decompose_attention,
         .draws = [](const OpCall& call) { return call.flag("dropout_p"); }}),
};

}  // namespace

Tensor set_attention_bias(Attention& a, const Tensor& mask) {
  Tensor bias =
      mask.dtype() == DType::kBool ? pw::where(mask, zeros_on(a.query, {}), kMasked) : mask;
  if (bias.rank() == 0) bias = unsqueeze(bias, 0);
  if (std::exchange(a.causal, false)) bias = pw::where(causal_mask(a), bias, kMasked);
  Tensor kept = pw::ne(amax(detach(bias), Dims{-1}, true), kMasked);
  a.bias = pw::where(kept, bias, 0);
  return kept;
}

AttentionInputs blank_attention_gradients(const AttentionInputs& inputs) {
  const Tensor& query = inputs[0];
  const auto offset = [](const Tensor& tensor) { return tensor.data().offset; };
  std::array offsets{offset(inputs[0]), offset(inputs[1]), offset(inputs[2])};
  std::ranges::sort(offsets);
  Dims shape = query.shape();
  Dims strides = query.strides();
  shape.push_back(3);
  strides.push_back(offsets[1] - offsets[0]);
  const bool packed = std::ranges::all_of(inputs,
                                          [&](const Tensor& input) {
                                            return input.shares_storage(query) &&
                                                   input.shape() == query.shape() &&
                                                   input.strides() == query.strides();
                                          }) &&
                      offsets[2] - offsets[1] == strides.back() && is_dense(shape, strides);

  const Tensor whole = packed ? blank({shape.product()}, query.dtype(), query.device()) : Tensor();
  AttentionInputs grads;
  std::ranges::transform(inputs, grads.begin(), [&](const Tensor& input) {
    if (packed) return alias(whole, input.shape(), input.strides(), offset(input) - offsets[0]);
    return blank(input.shape(), attention_result_strides(input, input.shape()), input.dtype(),
                 input.device());
  });
  return grads;
}

TensorList composed_attention_gradients(const Attention& a, const Tensor& given,
                                        const Tensor& kept) {
  const auto flipped = [](const Tensor& tensor) { return transpose(tensor, 2, 3); };
  const auto dropped = [&](const Tensor& tensor) {
    return kept.defined() ? pw::masked_scale(tensor, kept, 1 / (1 - a.dropout)) : tensor;
  };
  const auto summed_by_group = [&](const Tensor& grad) {
    return sum(reshape(grad, {grad.size(0), a.key.size(1), -1, grad.size(2), grad.size(3)}),
               Dims{2});
  };
  const Tensor grad = widened_per_head(a, given);
  const Tensor weights = attention_weights(a);
  const Tensor to_weights = dropped(matmul(grad, flipped(widened_per_head(a, a.value))));
  const Tensor to_scores = weights * (to_weights - sum(to_weights * weights, Dims{3}, true));
  const Tensor to_products = to_scores * a.scale;
  return {matmul(to_products, widened_per_head(a, a.key)),
          summed_by_group(matmul(flipped(to_products), widened_per_head(a, a.query))),
          summed_by_group(matmul(flipped(dropped(weights)), grad)), to_scores};
}

Dims attention_result_strides(const Tensor& query, const Dims& shape) {
  const Dims strides = dense_strides_like(shape, query.strides());
  return strides.back() == 1 ? strides : contiguous_strides(shape);
}

}  // namespace oneflow::ops
