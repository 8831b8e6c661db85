#include "oneflow/kernels/cuda/families/reduce.h"

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/axes.h"
#include "oneflow/kernels/cuda/families/loops.h"
#include "oneflow/kernels/cuda/families/runs.h"

namespace oneflow::cuda {
namespace {

using kernels::ReduceOp;

// device/combine.cuh repeats these.
static_assert(static_cast<int>(ReduceOp::kSum) == 0 && static_cast<int>(ReduceOp::kProd) == 1 &&
              static_cast<int>(ReduceOp::kMax) == 2 && static_cast<int>(ReduceOp::kMin) == 3 &&
              static_cast<int>(ReduceOp::kLogSumExp) == 4 &&
              static_cast<int>(ReduceOp::kSumSquares) == 5);

// A team's totals pass through shared memory, which has room for this many per thread.
constexpr int kWidestPack = 8;

struct Reduction {
  void* output;
  DType output_dtype;
  const void* input;
  DType input_dtype;
  kernels::ReduceAttrs attrs;
  Axes<2> kept;  // the input's strides, then the output's
  Axes<1> reduced;
  const void* centers;
};

// Gives one operand the strides of a flat array that has the axes in their order.
void make_flat(Axes<2>& axes, int operand) {
  int64_t step = 1;
  for (int i = 0; i < axes.rank(); ++i) {
    axes[i].strides[operand] = step;
    step *= axes[i].size;
  }
}

struct ReducePlan {
  int width = 1;
  bool across_runs = false;
  Runs runs{};
};

ReducePlan plan_for(const Reduction& job, const CudaStream& stream) {
  const bool adjacent =
      job.kept.count() == 1 ||
      (job.reduced.count() > 1 && job.reduced[0].strides[0] < job.kept[0].strides[0]);
  const int width = std::min(pack_width(job.input_dtype), kWidestPack);
  const bool packed = is_aligned(job.input, width * item_size(job.input_dtype)) &&
                      (adjacent ? job.reduced.packs(width, 0) && job.kept.steps_by(width, 0)
                                : job.kept.packs(width, 0) && job.reduced.steps_by(width, 0));
  ReducePlan plan{.width = packed ? width : 1, .across_runs = packed && !adjacent};
  plan.runs = chunked_runs(job.kept.count() / (adjacent ? 1 : plan.width),
                           job.reduced.count() / (adjacent ? plan.width : 1), adjacent, stream);
  return plan;
}

void launch(vm::KernelContext& context, Reduction job, const ReducePlan& plan) {
  ReduceParams params{.output = job.output,
                      .input = job.input,
                      .centers = job.centers,
                      .runs = plan.runs,
                      .lane_stride = job.kept[0].strides[1],
                      .chunk_stride = job.kept.count(),
                      .divisor = job.attrs.divisor,
                      .kept = {},
                      .reduced = {}};
  if (plan.across_runs) {
    job.kept.pack(plan.width);
  } else {
    job.reduced.pack(plan.width);
  }
  job.kept.describe(params.kept);
  job.reduced.describe(params.reduced);
  catalog::kReduce.launch(context, grid_for(plan.runs), params, job.output_dtype, job.input_dtype,
                          static_cast<int>(job.attrs.op), plan.width, plan.across_runs);
}

// Reduces each chunk into scratch memory, and returns the job of reducing those results.
Reduction reduce_chunks(vm::KernelContext& context, const Reduction& job, const ReducePlan& plan) {
  const int64_t outputs = job.kept.count();
  Reduction first = job;
  first.output_dtype = compute_dtype(job.input_dtype);
  first.output = context.scratch(plan.runs.chunks * outputs * item_size(first.output_dtype));
  first.attrs.divisor = 1;
  // The centers lie as the results do, which are flat already.
  if (job.centers == nullptr) make_flat(first.kept, 1);
  launch(context, first, plan);

  Reduction rest = job;
  rest.input = first.output;
  rest.input_dtype = first.output_dtype;
  if (job.attrs.op == ReduceOp::kSumSquares) rest.attrs.op = ReduceOp::kSum;
  rest.centers = nullptr;
  for (int i = 0; i < rest.kept.rank(); ++i) rest.kept[i].strides[0] = first.kept[i].strides[1];
  rest.reduced = {};
  rest.reduced.add(plan.runs.chunks, {outputs});
  return rest;
}

void reduce(vm::KernelContext& context) {
  const auto attrs = context.attrs<kernels::ReduceAttrs>();
  const vm::Operand& input = context.operands[1];
  if (is_floating(input.dtype) && run_as_loop(context, kernels::kReduce, vm::Attributes(attrs)))
    return;
  reduce_elements(context, context.operands[0], input, attrs);
}

void sum_squares(vm::KernelContext& context) {
  const auto attrs = context.attrs<kernels::ReduceAttrs>();
  if (run_as_loop(context, kernels::kSumSquares, vm::Attributes(attrs))) return;
  const auto operands = context.operands;
  reduce_elements(context, operands[0], operands[1], attrs,
                  operands.size() > 2 ? operands[2].data : nullptr);
}

void arg_reduce(vm::KernelContext& context) {
  const vm::Operand& input = context.operands[2];
  const int64_t inner = input.shape[2];
  const int64_t count = input.shape[0] * inner;
  ArgReduceParams params{};
  params.input = input.data;
  params.inner = Divisor::of(inner);
  params.largest = context.attrs<kernels::ArgReduceAttrs>().largest;
  for (int64_t length = input.shape[1];; length = params.runs.chunks) {
    params.runs = chunked_runs(count, length, inner == 1, stream_of(context));
    const bool last = params.runs.chunks == 1;
    const int64_t winners = count * params.runs.chunks;
    params.values =
        last ? context.operands[0].data : context.scratch(winners * item_size(input.dtype));
    params.indices = static_cast<Long*>(last ? context.operands[1].data
                                             : context.scratch(winners * sizeof(Long)));
    catalog::kArgReduce.launch(context, grid_for(params.runs), params, input.dtype);
    if (last) return;
    params.input = params.values;
    params.input_indices = params.indices;
  }
}

const vm::KernelRegistration reduce_kernel(DeviceType::kCuda, kernels::kReduce, reduce);
const vm::KernelRegistration squares_kernel(DeviceType::kCuda, kernels::kSumSquares, sum_squares);
const vm::KernelRegistration arg_reduce_kernel(DeviceType::kCuda, kernels::kArgReduce, arg_reduce);

}  // namespace

void reduce_elements(vm::KernelContext& context, const vm::Operand& output,
                     const vm::Operand& input, kernels::ReduceAttrs attrs, const void* centers) {
  Reduction job{output.data, output.dtype, input.data, input.dtype, attrs, {}, {}, centers};
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (output.shape[axis] == 1) {
      job.reduced.add(input.shape[axis], {input.strides[axis]});
    } else {
      job.kept.add(input.shape[axis], {input.strides[axis], output.strides[axis]});
    }
  }
  job.kept.coalesce();
  job.reduced.coalesce();
  ReducePlan plan = plan_for(job, stream_of(context));
  while (plan.runs.chunks > 1) {
    job = reduce_chunks(context, job, plan);
    plan = plan_for(job, stream_of(context));
  }
  launch(context, job, plan);
}

}  // namespace oneflow::cuda
