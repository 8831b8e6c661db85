#include "oneflow/kernels/cuda/catalog.h"
#include "oneflow/kernels/cuda/runs.h"
#include "oneflow/kernels/reduce.h"

namespace oneflow::cuda {
namespace {

void scan_runs(vm::KernelContext& context, void* output, const void* input, DType dtype,
               const Dims& shape) {
  const int op = static_cast<int>(context.attrs<kernels::ScanAttrs>().op);
  const int64_t inner = shape[2];
  const Runs runs = chunked_runs(shape[0] * inner, shape[1], inner == 1, stream_of(context));
  ScanParams params{nullptr, input, nullptr, runs, Divisor::of(inner)};
  if (runs.chunks > 1) {
    const DType wide = is_floating(dtype) ? DType::kFloat64 : DType::kInt64;
    params.totals = context.scratch(runs.count * runs.chunks * item_size(wide));
    catalog::kScan.launch(context, grid_for(runs), params, dtype, op);
    scan_runs(context, params.totals, params.totals, wide, {shape[0], runs.chunks, inner});
  }
  params.output = output;
  catalog::kScan.launch(context, grid_for(runs), params, dtype, op);
}

void scan(vm::KernelContext& context) {
  const vm::Operand& input = context.operands[1];
  scan_runs(context, context.operands[0].data, input.data, input.dtype, input.shape);
}

const vm::KernelRegistration scan_kernel(DeviceType::kCuda, kernels::kScan, scan);

}  // namespace
}  // namespace oneflow::cuda
