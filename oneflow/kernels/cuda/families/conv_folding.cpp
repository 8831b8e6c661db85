#include "oneflow/kernels/cuda/families/conv_folding.h"

#include <algorithm>
#include <limits>

#include "oneflow/common/strides.h"
#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/pointwise.h"

namespace oneflow::cuda {
namespace {

constexpr int64_t kMostChannels = 4;
constexpr int64_t kChannelMultiple = 16;
// Below this the copies' launches cost more than they save.
constexpr int64_t kFewestOutputs = 1 << 19;

int64_t window_length(const vm::Operand& weight) { return weight.shape[1] * weight.shape[3]; }

Dims folded_shape(const vm::Operand& image, const vm::Operand& weight, int64_t width) {
  const int64_t channels = ceil_div(window_length(weight), kChannelMultiple) * kChannelMultiple;
  return {image.shape[0], channels, image.shape[2], width};
}

vm::Operand scratch_image(vm::KernelContext& context, vm::Operand like, const Dims& shape) {
  like.shape = shape;
  like.strides = channels_last_strides(shape);
  like.data = context.scratch(like.numel() * item_size(like.dtype));
  return like;
}

// For memory in which each pixel is followed by the `stacked` - 1 below it.
vm::Operand with_stacked_rows(vm::Operand image, int64_t stacked) {
  image.shape[1] *= stacked;
  image.shape[2] /= stacked;
  image.strides = channels_last_strides(image.shape);
  return image;
}

// `length`, `first` and `step` count pixels.
void spread(vm::KernelContext& context, const vm::Operand& target, const vm::Operand& source,
            int64_t length, int64_t first, int64_t step, int64_t stacked) {
  const int64_t channels = source.shape[1];
  const int width = pack_width(source.dtype);
  const SpreadWindowsParams params{.target = target.data,
                                   .source = source.data,
                                   .packs = target.numel() / width,
                                   .window_packs = Divisor::of(target.shape[1] / width),
                                   .stacked = Divisor::of(stacked),
                                   .windows = Divisor::of(target.shape[3]),
                                   .row_length = source.shape[3] * channels,
                                   .first = first * channels,
                                   .step = step * channels,
                                   .window_length = static_cast<int>(length * channels)};
  catalog::kSpreadWindows.launch(context, grid_for(params.packs), params,
                                 is_16bit_float(source.dtype) ? DType::kInt16 : DType::kInt32);
}

}  // namespace

bool is_worth_folding(const kernels::ConvAttrs& attrs, const vm::Operand& input,
                      const vm::Operand& weight, const vm::Operand& output) {
  const bool on_tensor_cores =
      is_16bit_float(input.dtype) || (input.dtype == DType::kFloat32 && attrs.allow_tf32);
  if (!on_tensor_cores || input.rank() != 4 || attrs.groups != 1 || attrs.dilation[1] != 1 ||
      input.shape[1] > kMostChannels || 2 * window_length(weight) <= kChannelMultiple) {
    return false;
  }
  const int64_t copied = folded_shape(input, weight, output.shape[3]).product();
  return output.numel() >= kFewestOutputs &&
         copied <= 2 * std::max(output.numel(), input.numel()) &&
         copied <= std::numeric_limits<int32_t>::max();
}

FoldedConv::FoldedConv(vm::KernelContext& context, const kernels::ConvAttrs& whole,
                       const vm::Operand& whole_input, const vm::Operand& whole_weight,
                       int64_t output_width)
    : attrs(whole),
      input(scratch_image(context, whole_input,
                          folded_shape(whole_input, whole_weight, output_width))),
      context_(context),
      weight_rows_(
          scratch_image(context, whole_weight, folded_shape(whole_weight, whole_weight, 1))) {
  const int64_t height = whole_weight.shape[2];
  const bool patches = whole.stride[0] == height && whole.padding[0] == 0 &&
                       whole.dilation[0] == 1 && whole_input.shape[2] % height == 0;
  const int64_t stacked = patches ? height : 1;
  if (patches) attrs.stride[0] = 1;
  attrs.stride[1] = 1;
  attrs.padding[1] = 0;
  spread(context, input, whole_input, whole_weight.shape[3], -whole.padding[1], whole.stride[1],
         stacked);
  input = with_stacked_rows(input, stacked);
  weight = with_stacked_rows(weight_rows_, stacked);
}

void FoldedConv::read_weight(const vm::Operand& whole) const {
  spread(context_, weight_rows_, whole, whole.shape[3], 0, 0, 1);
}

void FoldedConv::write_weight(const vm::Operand& whole) const {
  vm::Operand unfolded = weight_rows_;
  unfolded.shape = whole.shape;
  unfolded.strides[3] = whole.shape[1];
  copy_elements(context_, whole, unfolded);
}

}  // namespace oneflow::cuda
