#include "oneflow/kernels/tiled_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "oneflow/device/logical_gpus.h"
#include "oneflow/kernels/attention.h"
#include "oneflow/kernels/cuda/compilation/tensor_core_catalog.h"

namespace oneflow::cuda {
namespace {

using O = kernels::TiledAttentionOperand;

constexpr int64_t kLargestHead = 256;
constexpr int kBitsInAWord = 64;
// Splitting the keys costs a second launch, which fewer than this many in a block do not repay.
constexpr int64_t kFewestKeysInASplit = 256;
constexpr int64_t kBlocksPerMultiprocessor = 2;

int head_units(int64_t key_size, int64_t value_size) {
  return static_cast<int>(ceil_div(std::max(key_size, value_size), kHeadUnit));
}

int shared_bytes(DType dtype, int units, bool backward) {
  return attention_shared_bytes(static_cast<int>(item_size(dtype)), units * kHeadUnit, backward);
}

HeadRows rows_of(const vm::Operand& operand) {
  const int width = pack_width(operand.dtype);
  bool aligned = is_aligned(operand.data) && operand.shape[3] % width == 0;
  for (int axis = 0; axis < 3; ++axis)
    aligned = aligned && (operand.shape[axis] == 1 || operand.strides[axis] % width == 0);
  return {operand.data,
          operand.strides[0],
          operand.strides[1],
          operand.strides[2],
          static_cast<int>(operand.shape[3]),
          aligned};
}

void set_dropout(AttentionParams& params, double dropout, const vm::Operand& seed) {
  params.seed = static_cast<const Long*>(data_or_null(seed));
  params.dropped_below = static_cast<unsigned>(dropout * 0x1p32);
  params.kept_scale = static_cast<float>(1 / (1 - dropout));
}

class AttentionLaunch {
 public:
  explicit AttentionLaunch(vm::KernelContext& context)
      : context_(context),
        mask_(context.operands[O::kMask]),
        dtype_(context.operands[O::kQuery].dtype) {
    const auto operands = context.operands;
    const auto attrs = context.attrs<kernels::TiledAttentionAttrs>();
    const Dims& query = operands[O::kQuery].shape;
    const Dims& key = operands[O::kKey].shape;
    p_.output = rows_of(operands[O::kOutput]);
    p_.query = rows_of(operands[O::kQuery]);
    p_.key = rows_of(operands[O::kKey]);
    p_.value = rows_of(operands[O::kValue]);
    p_.log_sum_exp = static_cast<float*>(data_or_null(operands[O::kLogSumExp]));
    p_.scale = static_cast<float>(attrs.scale);
    const bool has_bias = mask_.present() && mask_.dtype != DType::kBool;
    // A scale can wait until after the maximum only if it keeps the scores' order.
    adds_mask_ = has_bias || !(std::isnormal(p_.scale) && p_.scale > 0);
    p_.exponent_scale = static_cast<float>(std::numbers::log2e * (adds_mask_ ? 1 : attrs.scale));
    p_.causal = attrs.causal;
    p_.heads = Divisor::of(key[1]);
    p_.group = Divisor::of(query[1] / key[1]);
    p_.all_heads = query[0] * key[1];
    p_.queries = static_cast<int>(query[2]);
    p_.rows = static_cast<int>(query[2] * p_.group.value);
    p_.keys = static_cast<int>(key[2]);
    set_dropout(p_, attrs.dropout, operands[O::kSeed]);
    units_ = head_units(p_.key.size, p_.value.size);
    if (!mask_.present()) return;
    if (has_bias) p_.mask = mask_.data;
    p_.float_mask = mask_.dtype == DType::kFloat32;
    for (int axis = 0; axis < 4; ++axis)
      p_.mask_strides[axis] = mask_.shape[axis] == 1 ? 0 : mask_.strides[axis];
  }

  void forward() {
    Grid grid = own(false, false);
    const int64_t wanted =
        kBlocksPerMultiprocessor * stream_of(context_).multiprocessors() / grid.x;
    const int64_t splits =
        std::clamp<int64_t>(p_.keys / kFewestKeysInASplit, 1, std::max(wanted, 1L));
    p_.keys_per_split = static_cast<int>(ceil_div(p_.keys, splits * kBitsInAWord) * kBitsInAWord);
    p_.splits = grid.y = static_cast<int>(ceil_div(p_.keys, p_.keys_per_split));
    const int64_t rows = p_.all_heads * p_.rows;
    if (p_.splits > 1) p_.partials = scratch<float>(p_.splits * rows * (p_.value.size + 2));
    catalog::kAttention.launch(context_, grid, p_, dtype_, units_, adds_mask_);
    if (p_.splits > 1)
      catalog::kJoinAttention.launch(context_, grid_for(rows * p_.value.size), p_, dtype_);
  }

  void backward() {
    const auto operands = context_.operands;
    p_.output_grad = rows_of(operands[O::kOutputGrad]);
    p_.query_grad = rows_of(operands[O::kQueryGrad]);
    p_.key_grad = rows_of(operands[O::kKeyGrad]);
    p_.value_grad = rows_of(operands[O::kValueGrad]);
    if (operands.size() > O::kScoresGrad)
      p_.scores_grad = static_cast<float*>(operands[O::kScoresGrad].data);
    p_.facts = scratch<RowFacts>(p_.all_heads * p_.rows);
    const Grid by_queries = own(false, true);
    catalog::kAttentionQueryGrad.launch(context_, by_queries, p_, dtype_, units_, adds_mask_);
    const Grid by_keys = own(true, true);
    const auto launch = [&](KeySideParts parts) {
      catalog::kAttentionKeyGrad.launch(context_, by_keys, p_, dtype_, units_, adds_mask_, parts);
    };
    if (units_ * kHeadUnit <= kLargestHeadForBothParts) return launch(kBothParts);
    launch(kKeyGradPart);
    launch(kValueGradPart);
  }

 private:
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(context_.scratch(count * sizeof(T)));
  }

  // Prepares for a kernel whose blocks own keys or queries.
  Grid own(bool keys, bool backward) {
    p_.keys_own = keys;
    p_.tiles = Divisor::of(ceil_div(keys ? p_.keys : p_.rows, kOwnRows));
    if (mask_.present() && p_.mask == nullptr) pack_mask();
    return {p_.tiles.value * p_.all_heads, 1, kAttentionThreads,
            shared_bytes(dtype_, units_, backward)};
  }

  // The bits are broadcast as the mask is.
  void pack_mask() {
    const Long* strides = p_.mask_strides;
    const bool varies_by_row = strides[2] != 0 || (strides[1] != 0 && p_.group.value > 1);
    const int64_t rows = varies_by_row ? p_.rows : 1;
    const int64_t sizes[4] = {
        strides[0] != 0 ? p_.all_heads / p_.heads.value : 1, strides[1] != 0 ? p_.heads.value : 1,
        ceil_div(p_.keys_own ? rows : p_.keys, kBitsInAWord), p_.keys_own ? p_.keys : rows};
    int64_t count = 1;
    for (int axis = 3; axis >= 0; --axis) {
      p_.bit_sizes[axis] = Divisor::of(sizes[axis]);
      p_.bit_strides[axis] = sizes[axis] == 1 ? 0 : count;
      count *= sizes[axis];
    }
    p_.bits = scratch<unsigned long long>(count);
    AttentionParams packing = p_;
    packing.mask = mask_.data;
    catalog::kPackMask.launch(context_, grid_for(count), packing);
  }

  vm::KernelContext& context_;
  const vm::Operand& mask_;
  DType dtype_;
  bool adds_mask_;
  int units_;
  AttentionParams p_{};
};

void kept(vm::KernelContext& context) {
  const vm::Operand& output = context.operands[0];
  AttentionParams params{};
  params.output.data = output.data;
  params.all_heads = output.shape[0] * output.shape[1];
  params.queries = static_cast<int>(output.shape[2]);
  params.keys = static_cast<int>(output.shape[3]);
  set_dropout(params, context.attrs<kernels::TiledAttentionAttrs>().dropout, context.operands[1]);
  catalog::kAttentionKept.launch(context, grid_for(output.numel()), params);
}

int attribute(cudaDeviceAttr which, Device device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, hardware_index(device.index)), "query the device");
  return value;
}

bool takes(Device device, const kernels::AttentionSizes& sizes) {
  constexpr int64_t kLongest = std::numeric_limits<int32_t>::max() / 2;
  return sizes.dtype != DType::kFloat64 && sizes.head <= kLargestHead && sizes.length <= kLongest &&
         attribute(cudaDevAttrComputeCapabilityMajor, device) >= 8 &&
         shared_bytes(sizes.dtype, head_units(sizes.head, sizes.head), sizes.backward) <=
             attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
}

const kernels::TiledAttentionSupport support(takes);
const vm::KernelRegistration forward(DeviceType::kCuda, kernels::kTiledAttention,
                                     [](vm::KernelContext& c) { AttentionLaunch(c).forward(); });
const vm::KernelRegistration backward(DeviceType::kCuda, kernels::kTiledAttentionGrad,
                                      [](vm::KernelContext& c) { AttentionLaunch(c).backward(); });
const vm::KernelRegistration kept_kernel(DeviceType::kCuda, kernels::kTiledAttentionKept, kept);

}  // namespace
}  // namespace oneflow::cuda
