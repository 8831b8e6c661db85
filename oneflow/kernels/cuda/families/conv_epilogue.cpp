#include "oneflow/kernels/cuda/families/conv_epilogue.h"

#include <algorithm>

#include "oneflow/common/strides.h"
#include "oneflow/vm/access.h"

namespace oneflow::cuda {

EpilogueOperands ConvEpilogue::for_kernel() const {
  return {.shift = data_or_null(shift),
          .scale = data_or_null(scale),
          .residual = data_or_null(residual),
          .float_factors = (shift.present() ? shift : scale).dtype == DType::kFloat32,
          .relu = relu};
}

void ConvEpilogue::apply(vm::KernelContext& context, const vm::Operand& output) const {
  if (empty()) return;
  const int64_t channels = output.shape[1];
  const int64_t run = is_contiguous(output.shape, output.strides)
                          ? output.shape.slice(2, output.rank()).product()
                          : 1;
  const int widest = pack_width(output.dtype);
  const bool packs = (run > 1 ? run : channels) % widest == 0 && is_aligned(output.data) &&
                     is_aligned(data_or_null(residual));
  const int width = packs ? widest : 1;
  const EpilogueParams params{.operands = for_kernel(),
                              .output = output.data,
                              .packs = output.numel() / width,
                              .run = Divisor::of(run),
                              .channels = Divisor::of(channels)};
  kConvEpilogue.launch(context, grid_for(params.packs), params, output.dtype, width);
}

vm::Operand ConvEpilogue::spread_shift(const vm::Operand& output) const {
  vm::Operand spread = shift;
  spread.shape = output.shape;
  spread.strides = Dims::filled(output.rank(), 0);
  spread.strides[1] = 1;
  return spread;
}

bool ConvEpilogue::suits_cudnn(DType dtype) const {
  return shift.present() && shift.dtype == dtype && is_aligned(shift.data) && !scale.present() &&
         is_aligned(data_or_null(residual));
}

ConvEpilogue ConvEpilogue::adapted_to_cudnn(vm::KernelContext& context, vm::Operand& weight) const {
  const int64_t channels = weight.shape[0];
  const int64_t run = weight.numel() / channels;
  const int widest = pack_width(weight.dtype);
  const int width = run % widest == 0 && is_aligned(weight.data) ? widest : 1;
  ConvEpilogue rest{weight, {}, residual, relu, is_bias};
  rest.shift.shape = {channels};
  rest.shift.strides = {1};
  rest.shift.data = context.scratch(bytes_of(rest.shift));
  const void* unscaled = weight.data;
  if (scale.present()) weight.data = context.scratch(bytes_of(weight));
  const ScaleWeightParams params{.operands = for_kernel(),
                                 .weight = unscaled,
                                 .scaled_weight = weight.data,
                                 .rounded_shift = rest.shift.data,
                                 .packs = scale.present() ? weight.numel() / width : 0,
                                 .channels = channels,
                                 .run = Divisor::of(run)};
  kScaleWeight.launch(context, grid_for(std::max<int64_t>(params.packs, channels)), params,
                      weight.dtype, width);
  return rest;
}

}  // namespace oneflow::cuda
