#include "oneflow/kernels/cuda/catalog.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::cuda {
namespace {

// The first launch costs each thread this many comparisons; each doubling after it, one launch.
constexpr int64_t kFirstGroup = 64;

void sort(vm::KernelContext& context) {
  const vm::Operand& input = context.operands[2];
  const int64_t count = input.numel();
  int merges = 0;
  while (kFirstGroup << merges < input.shape[1]) ++merges;

  // Launches write these two in turn, and the last one writes the outputs.
  void* values[2] = {context.operands[0].data, nullptr};
  void* indices[2] = {context.operands[1].data, nullptr};
  if (merges > 0) {
    values[1] = context.scratch(count * item_size(input.dtype));
    indices[1] = context.scratch(count * sizeof(Long));
  }

  SortParams params{};
  params.input = input.data;
  params.count = count;
  params.length = Divisor::of(input.shape[1]);
  params.descending = context.attrs<kernels::SortAttrs>().descending;
  for (int pass = 0; pass <= merges; ++pass) {
    params.values = values[(merges - pass) % 2];
    params.indices = static_cast<Long*>(indices[(merges - pass) % 2]);
    params.group = kFirstGroup << pass;
    catalog::kSort.launch(context, grid_for(count), params, input.dtype);
    params.input = params.values;
    params.input_indices = params.indices;
  }
}

const vm::KernelRegistration sort_kernel(DeviceType::kCuda, kernels::kSort, sort);

}  // namespace
}  // namespace oneflow::cuda
