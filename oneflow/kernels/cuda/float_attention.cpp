#include "oneflow/kernels/cuda/float_attention.h"

#include <algorithm>

#include "oneflow/common/strides.h"
#include "oneflow/device/cuda/context.h"
#include "oneflow/kernels/attention.h"
#include "oneflow/kernels/cuda/catalog.h"

namespace oneflow::cuda {
namespace {

using O = kernels::AttentionOperand;

constexpr int kAmpere = 8;
constexpr int64_t kSizeStep = 16;
constexpr int64_t kNoteSize = 4;
// The kernels' 32-bit arithmetic goes a little past the last row.
constexpr int64_t kMostPositions = int64_t{1} << 30;

HeadsTensor heads_of(void* data, const Dims& shape, const Dims& strides) {
  return {data,
          {strides[0], strides[1], shape[2] > 1 ? strides[2] : 0, shape[3] > 1 ? strides[3] : 0},
          static_cast<int>(shape[2]),
          static_cast<int>(shape[3])};
}

}  // namespace

std::string float_attention_refusal(Device device, std::span<const vm::Operand> operands) {
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device.index),
        "query the device");
  if (major < kAmpere) return "flash attention in float32 needs Ampere or later";
  for (const int k : {O::kQuery, O::kKey}) {
    if (operands[k].shape.slice(0, 3).product() > kMostPositions)
      return "there are over 2^30 queries or keys";
  }
  for (const int k : {O::kBias, O::kKeep}) {
    const vm::Operand& mask = operands[k];
    if (mask.present() && extent(mask.shape.slice(2, 4), mask.strides.slice(2, 4)) > kMostPositions)
      return "one head's mask spans over 2^30 elements";
  }
  return {};
}

void attend_in_float(vm::KernelContext& context, std::span<void* const> addresses) {
  const auto operands = context.operands;
  const auto attrs = context.attrs<kernels::AttentionAttrs>();
  const auto heads = [&](size_t k) {
    const bool given = k < operands.size() && operands[k].present();
    return given ? heads_of(addresses[k], operands[k].shape, operands[k].strides) : HeadsTensor{};
  };
  const Dims& query = operands[O::kQuery].shape;
  const Dims& key = operands[O::kKey].shape;
  FloatAttentionParams params{.query = heads(O::kQuery),
                              .key = heads(O::kKey),
                              .value = heads(O::kValue),
                              .output = heads(O::kOutput),
                              .query_grad = heads(O::kQueryGrad),
                              .key_grad = heads(O::kKeyGrad),
                              .value_grad = heads(O::kValueGrad),
                              .output_grad = heads(O::kOutputGrad),
                              .bias = heads(O::kBias),
                              .keep = heads(O::kKeep),
                              .statistics = heads(O::kLogSumExp),
                              .notes = {},
                              .tiles = {},
                              .heads = {},
                              .group = static_cast<int>(query[1] / key[1]),
                              .scale = attrs.scale,
                              .keep_scale = static_cast<float>(1 / (1.0 - attrs.dropout)),
                              .causal = attrs.causal};
  const int64_t size =
      ceil_div(std::max(params.key.size, params.value.size), kSizeStep) * kSizeStep;
  const auto launch = [&](const catalog::FloatAttentionKernel& kernel, const Dims& owned) {
    params.tiles = Divisor::of(ceil_div(owned[2], kOwnedRows));
    params.heads = Divisor::of(owned[1]);
    kernel.launch(context, {owned[0] * owned[1] * params.tiles.value}, params,
                  static_cast<int>(size), params.bias.data != nullptr, params.keep.data != nullptr);
  };
  if (operands.size() == O::kForwardCount) return launch(catalog::kFloatAttention, query);

  const Dims notes{query[0], query[1], query[2], kNoteSize};
  params.notes =
      heads_of(context.scratch(notes.product() * sizeof(float)), notes, contiguous_strides(notes));
  launch(catalog::kFloatAttentionQueryGrad, query);
  launch(catalog::kFloatAttentionKeyGrad, key);
}

}  // namespace oneflow::cuda
