#include "oneflow/kernels/generate.h"

#include "oneflow/kernels/cuda/compilation/catalog.h"

namespace oneflow::cuda {
namespace {

void arange(vm::KernelContext& context) {
  const auto attrs = context.attrs<kernels::ArangeAttrs>();
  const vm::Operand& output = context.operands[0];
  const bool whole = !attrs.start.is_floating() && !attrs.step.is_floating();
  const ArangeParams params{.output = output.data,
                            .count = output.numel(),
                            .whole = whole,
                            .whole_start = whole ? attrs.start.to_int() : 0,
                            .whole_step = whole ? attrs.step.to_int() : 0,
                            .start = attrs.start.to_double(),
                            .step = attrs.step.to_double()};
  catalog::kArange.launch(context, grid_for(params.count), params, output.dtype);
}

// The type T of math::sample().
DType sample_dtype(random::Distribution distribution, DType output) {
  if (distribution == random::Distribution::kInteger) return DType::kInt64;
  const bool wide = output == DType::kFloat64 && distribution != random::Distribution::kBernoulli;
  return wide ? DType::kFloat64 : DType::kFloat32;
}

void fill_random(vm::KernelContext& context) {
  const vm::Operand& output = context.operands[0];
  constexpr int64_t kLarge = int64_t{1} << 21;
  const RandomParams params{output.data, output.numel(), context.attrs<random::Draw>(),
                            output.numel() >= kLarge ? 4 : 1};
  const DType sample = sample_dtype(params.draw.distribution, output.dtype);
  const int lanes = sample == DType::kFloat32 ? random::kLanes<float> : random::kLanes<double>;
  catalog::kRandom.launch(context, grid_for(ceil_div(params.count, lanes * params.rounds)), params,
                          output.dtype, sample, static_cast<int>(params.draw.distribution),
                          params.draw.window.run != 0 ? 1 : 0);
}

const vm::KernelRegistration arange_kernel(DeviceType::kCuda, kernels::kArange, arange);
const vm::KernelRegistration random_kernel(DeviceType::kCuda, kernels::kRandom, fill_random);

}  // namespace
}  // namespace oneflow::cuda
