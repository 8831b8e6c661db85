#include "oneflow/kernels/cuda/families/depthwise.h"

#include <algorithm>

#include "oneflow/common/strides.h"
#include "oneflow/kernels/conv.h"
#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/reduce.h"

namespace oneflow::cuda {
namespace {

using Tensors = std::array<vm::Operand, kConvTensors>;

// The kernels' 32-bit arithmetic goes a little past the last element.
constexpr int64_t kMostElements = int64_t{1} << 30;
constexpr int64_t kGradBlocksPerMultiprocessor = 4;

bool is_usual(const kernels::ConvAttrs& attrs, const Tensors& tensors) {
  const vm::Operand& weight = tensors[kConvWeight];
  if (weight.rank() != 4 || weight.dtype == DType::kFloat64) return false;
  const int64_t height = weight.shape[2];
  const int64_t window = weight.shape[3];
  const bool is_line = height == 1 && window >= 2 && window <= 9 && attrs.stride[0] == 1;
  const bool is_square = height == window && (window == 3 || window == 5 || window == 7);
  const auto fits = [&](int axis) {
    return attrs.stride[axis] == attrs.stride[0] && attrs.dilation[axis] == 1 &&
           attrs.padding[axis] < weight.shape[axis + 2];
  };
  const auto is_packed = [](const vm::Operand& image) {
    return is_channels_last(image.shape, image.strides) && image.numel() < kMostElements &&
           is_aligned(image.data, kDepthwiseLanes * item_size(image.dtype));
  };
  return weight.shape == Dims{attrs.groups, 1, height, window} &&
         attrs.groups % kDepthwiseLanes == 0 && (is_line || is_square) && attrs.stride[0] <= 2 &&
         fits(0) && fits(1) && weight.numel() < kMostElements &&
         is_contiguous(weight.shape, weight.strides) && is_packed(tensors[kConvInput]) &&
         is_packed(tensors[kConvOutput]);
}

DepthwiseImage image_of(const vm::Operand& tensor) {
  return {tensor.data, static_cast<int>(tensor.shape[2]), static_cast<int>(tensor.shape[3])};
}

// With a chunk for as many tiles as a block takes at once.
DepthwiseParams params_of(const kernels::ConvAttrs& attrs, const Tensors& tensors, bool transposed,
                          int lanes) {
  const vm::Operand& tiled = tensors[transposed ? kConvInput : kConvOutput];
  const auto tiles_along = [&](int axis, int size) {
    const int lead = transposed ? attrs.padding[axis] % attrs.stride[axis] : 0;
    return ceil_div(tiled.shape[axis + 2] + lead, size);
  };
  const auto height = static_cast<int>(tensors[kConvWeight].shape[2]);
  const int64_t down = tiles_along(0, depthwise_tile_rows(height));
  const int64_t across = tiles_along(1, depthwise_tile_columns(height));
  const int64_t tiles = tiled.shape[0] * down * across;
  const int64_t slices = ceil_div(attrs.groups, kDepthwiseSliceChannels);
  // Slices meet between sectors of memory.
  constexpr int64_t kSectorChannels = 16;
  const int64_t channels = std::min<int64_t>(
      ceil_div(attrs.groups, slices * kSectorChannels) * kSectorChannels, attrs.groups);
  const int64_t packs = channels / lanes;
  return {.tiled = image_of(tiled),
          .covered = image_of(tensors[transposed ? kConvOutput : kConvInput]),
          .weight = tensors[kConvWeight].data,
          .channels = attrs.groups,
          .padding = {attrs.padding[0], attrs.padding[1]},
          .tiles = static_cast<int>(tiles),
          .chunks = static_cast<int>(ceil_div(tiles, kThreads / packs)),
          .slices = Divisor::of(slices),
          .slice_packs = Divisor::of(packs),
          .tiles_across = Divisor::of(across),
          .tiles_down = Divisor::of(down),
          .epilogue = {},
          .has_epilogue = false};
}

void weight_grad(vm::KernelContext& context, const kernels::ConvAttrs& attrs,
                 const Tensors& tensors) {
  vm::Operand weight = tensors[kConvWeight];
  const auto height = static_cast<int>(weight.shape[2]);
  const auto window = static_cast<int>(weight.shape[3]);
  DepthwiseParams params = params_of(attrs, tensors, false, depthwise_grad_lanes(height * window));
  const int64_t blocks = kGradBlocksPerMultiprocessor * stream_of(context).multiprocessors();
  const int64_t rounds =
      ceil_div(params.chunks, std::max<int64_t>(blocks / params.slices.value, 1));
  params.chunks = static_cast<int>(ceil_div(params.chunks, rounds));

  weight.shape = {1, weight.numel()};
  weight.strides = {weight.numel(), 1};
  vm::Operand sums = weight;
  sums.shape[0] = params.chunks;
  sums.dtype = DType::kFloat32;
  params.weight = sums.data = context.scratch(sums.numel() * sizeof(float));
  catalog::kDepthwiseWeightGrad.launch(context, {params.chunks * params.slices.value}, params,
                                       weight.dtype, height, window, attrs.stride[0]);
  reduce_elements(context, weight, sums, {kernels::ReduceOp::kSum});
}

}  // namespace

bool convolve_depthwise(vm::KernelContext& context, const Tensors& tensors, ConvTensor result,
                        const ConvEpilogue& epilogue) {
  const auto attrs = context.attrs<kernels::ConvAttrs>();
  if (!is_usual(attrs, tensors) || !is_aligned(data_or_null(epilogue.residual))) return false;
  if (result == kConvInput && !epilogue.empty()) return false;
  if (result == kConvWeight) {
    weight_grad(context, attrs, tensors);
    return true;
  }
  const vm::Operand& weight = tensors[kConvWeight];
  DepthwiseParams params = params_of(attrs, tensors, result == kConvInput, kDepthwiseLanes);
  params.epilogue = epilogue.for_kernel();
  params.has_epilogue = !epilogue.empty();
  catalog::kDepthwise.launch(context, {params.chunks * params.slices.value}, params, weight.dtype,
                             static_cast<int>(weight.shape[2]), static_cast<int>(weight.shape[3]),
                             attrs.stride[0], result == kConvInput);
  return true;
}

}  // namespace oneflow::cuda
