#include "oneflow/kernels/cuda/families/scan.h"

#include <algorithm>

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/runs.h"
#include "oneflow/kernels/reduce.h"
#include "oneflow/vm/nested_launch.h"

namespace oneflow::cuda {
namespace {

// The input is the last operand.
template <class Kernel>
void scan_with(vm::KernelContext& context, const Kernel& kernel, Long* indices, auto... variant) {
  const vm::Operand& input = context.operands.back();
  const int64_t inner = input.shape[2];
  const Runs runs =
      chunked_runs(input.shape[0] * inner, input.shape[1], inner == 1, stream_of(context));
  const bool packed = inner == 1 && (runs.count == 1 || runs.length % kScanItems == 0) &&
                      (runs.chunks == 1 || runs.chunk % kScanItems == 0) &&
                      std::ranges::all_of(context.operands,
                                          [](const vm::Operand& o) { return is_aligned(o.data); });
  ScanParams params{nullptr, indices, input.data, nullptr, runs, Divisor::of(inner), packed};
  if (runs.chunks > 1) {
    params.totals = context.scratch(runs.count * runs.chunks * kScanTotalBytes);
    kernel.launch(context, grid_for(runs), params, input.dtype, variant...);
  }
  params.output = context.operands[0].data;
  kernel.launch(context, grid_for(runs), params, input.dtype, variant...);
}

void scan(vm::KernelContext& context) {
  const kernels::ReduceOp op = context.attrs<kernels::ScanAttrs>().op;
  if (op == kernels::ReduceOp::kLogSumExp) return scan_with(context, catalog::kLogScan, nullptr);
  scan_with(context, catalog::kScan, nullptr, static_cast<int>(op));
}

void running_extreme(vm::KernelContext& context) {
  scan_with(context, catalog::kRunningExtreme, context.operands[1].as<Long>(),
            context.attrs<kernels::ArgReduceAttrs>().largest);
}

const vm::KernelRegistration scan_kernel(DeviceType::kCuda, kernels::kScan, scan);
const vm::KernelRegistration extreme_kernel(DeviceType::kCuda, kernels::kRunningExtreme,
                                            running_extreme);

}  // namespace

void accumulate_counts(vm::KernelContext& context, void* counts, const Dims& shape) {
  const vm::Operand list{.shape = shape, .strides = {}, .dtype = DType::kInt64, .data = counts};
  const vm::Operand operands[] = {list, list};
  vm::NestedLaunch(context, operands, vm::Attributes(kernels::ScanAttrs{kernels::ReduceOp::kSum}))
      .run(kernels::kScan);
}

}  // namespace oneflow::cuda
