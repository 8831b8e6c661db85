#include "oneflow/ops/reduce.h"

#include <limits>

#include "oneflow/kernels/reduce.h"
#include "oneflow/ops/along_axis.h"
#include "oneflow/ops/autocast.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/pad.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/rules.h"
#include "oneflow/ops/storage_dtypes.h"
#include "oneflow/ops/view.h"
#include "oneflow/ops/zero_curvature.h"

namespace oneflow::ops {
namespace {

using kernels::ReduceOp;
using MaybeDType = std::optional<DType>;

struct Reduction {
  Reduction(const Tensor& input, const Axes& dims, bool keepdim) : kept(input.shape()) {
    const unsigned mask = dims && !dims->empty() ? axis_mask(*dims, input.rank()) : ~0U;
    for (int axis = 0; axis < input.rank(); ++axis) {
      const bool reduced = (mask >> axis & 1U) != 0;
      if (reduced) count *= std::exchange(kept[axis], 1);
      if (!reduced || keepdim) shape.push_back(kept[axis]);
    }
  }

  // Writes the result without recording it.
  Tensor run(ReduceOp op, const Tensor& input, DType dtype, double divisor = 1,
             const Tensor& center = {}) const {
    if (count == 0) {
      OF_CHECK_AS(kIndex, op != ReduceOp::kMax && op != ReduceOp::kMin,
                  "cannot reduce a dimension of size 0: the shape is ", input.shape());
      const double empty_sum = divisor == 0 ? std::numeric_limits<double>::quiet_NaN() : 0;
      return full(shape, op == ReduceOp::kProd ? 1 : empty_sum, dtype, input.device());
    }
    if (is_storage_dtype(input.dtype())) [[unlikely]] {
      const bool orders = op == ReduceOp::kMax || op == ReduceOp::kMin;
      const Tensor values =
          orders || is_floating(dtype) ? ordered_values(input) : to_dtype(input, DType::kInt64);
      const Tensor result = run(op, values, values.dtype(), divisor, center);
      return orders ? from_ordered_values(result, dtype) : to_dtype(result, dtype);
    }
    Tensor result = blank(shape, dtype, input.device());
    vm::Operand output = writes(result);
    output.shape = kept;
    output.strides = contiguous_strides(kept);
    const kernels::ReduceAttrs attrs{op, divisor};
    Operands operands{output, reads(input)};
    if (center.defined()) operands.push_back(reads(center));
    const vm::KernelSpec& kernel = op == ReduceOp::kSumSquares   ? kernels::kSumSquares
                                   : op == ReduceOp::kSumNumbers ? kernels::kSumNumbers
                                                                 : kernels::kReduce;
    dispatch(input.device(), kernel, attrs, std::move(operands));
    return result;
  }

  // Makes a result, or its gradient, broadcastable to the input.
  Tensor restore_axes(const Tensor& result) const { return reshape(result, kept); }

  Dims kept;  // the result's shape with the reduced axes left in
  Dims shape;
  int64_t count = 1;
};

// The dtype in which a sum or product of `dtype` is written.
DType accumulator_for(DType dtype) { return is_floating(dtype) ? dtype : DType::kInt64; }

Tensor cast_if_asked(const Tensor& tensor, MaybeDType dtype) {
  return dtype ? to_dtype(tensor, *dtype) : tensor;
}

Tensor add_up(const Tensor& given, const Axes& dims, bool keepdim, MaybeDType dtype, bool average) {
  const bool widens = dtype == DType::kFloat32 && is_16bit_float(given.dtype());
  const Tensor input = widens ? given : cast_if_asked(given, dtype);
  const Reduction reduction(input, dims, keepdim);
  const double divisor = average ? static_cast<double>(reduction.count) : 1;
  const Tensor result = reduction.run(ReduceOp::kSum, input,
                                      widens ? *dtype : accumulator_for(input.dtype()), divisor);
  record_linear(average ? "MeanBackward" : "SumBackward", input, result,
                [kept = reduction.kept, shape = input.shape(), divisor](const Tensor& grad) {
                  return expand(reshape(divisor == 1 ? grad : grad / divisor, kept), shape);
                });
  return cast_if_asked(result, dtype);
}

Tensor nansum(const Tensor& input, const Axes& dims, bool keepdim, MaybeDType dtype) {
  if (!is_floating(input.dtype())) return add_up(input, dims, keepdim, dtype, false);
  const DType result_dtype = dtype.value_or(input.dtype());
  const bool has_kernel =
      input.device().is_cpu() && is_basic(input.dtype()) &&
      (result_dtype == input.dtype() || result_dtype == math_dtype(input.dtype()));
  if (!has_kernel) return add_up(pw::without_nan(input), dims, keepdim, dtype, false);
  const Reduction reduction(input, dims, keepdim);
  Tensor result = reduction.run(ReduceOp::kSumNumbers, input, result_dtype);
  if (needs_grad(input)) {
    record("NansumBackward", {input}, {result}, {input}, [reduction](Backward& step) {
      const Tensor x = step.saved(0);
      step.results[0] =
          pw::where(pw::isnan(x), 0, to_dtype(reduction.restore_axes(step.grad()), x.dtype()));
    });
  }
  return result;
}

std::optional<Value> decompose_nansum(const OpCall& call) {
  const Tensor& input = call.first();
  const Tensor numbers = is_floating(input.dtype()) ? invoke("_without_nan", {input}) : input;
  return invoke("sum", {numbers, call["dim"], call["keepdim"], call["dtype"]});
}

Tensor cumprod(const Tensor& given, int64_t dim, MaybeDType dtype);

// Moves the elements `distance` places along the axis (to the front if it is negative), and puts
// `fill` in the places left empty.
Tensor shifted(const Tensor& input, int axis, int64_t distance, Scalar fill) {
  IntList amounts(2 * static_cast<size_t>(input.rank() - 1 - axis), 0);
  amounts.insert(amounts.end(), {distance, -distance});
  return pad_with_constant(input, amounts, fill);
}

Tensor products_before(const Tensor& input, int axis) {
  return shifted(cumprod(input, axis, {}), axis, 1, 1);
}

Tensor prod(const Tensor& given, const Axes& dims, bool keepdim, MaybeDType dtype);

// For each element, the product of the others that reduce to the same place in the shape `kept`.
// Made of products alone, it has the right derivative at zeros too.
Tensor products_of_others(Tensor factors, const Dims& kept) {
  Tensor result = full_on(factors, factors.shape(), 1);
  for (int axis = 0; axis < kept.size() && result.numel() > 0; ++axis) {
    if (kept[axis] == factors.shape()[axis]) continue;
    const Tensor after = flip(products_before(flip(factors, {axis}), axis), {axis});
    result = result * products_before(factors, axis) * after;
    factors = prod(factors, Dims{axis}, true, {});
  }
  return result;
}

Tensor prod(const Tensor& given, const Axes& dims, bool keepdim, MaybeDType dtype) {
  const Tensor input = cast_if_asked(given, dtype);
  const Reduction reduction(input, dims, keepdim);
  const Tensor result = reduction.run(ReduceOp::kProd, input, accumulator_for(input.dtype()));
  if (needs_grad(input)) {
    // The product of the others, without dividing by a zero.
    record("ProdBackward", {input}, {result}, {input}, [reduction, dims](Backward& step) {
      const Tensor x = widened(step.saved(0));
      if (grad_enabled() || reduction.count == 1) {
        step.results[0] =
            reduction.restore_axes(step.grad()) * products_of_others(x, reduction.kept);
        if (reduction.count <= 1 || x.numel() == 0) add_zero_curvature(step);
        return;
      }
      const Tensor is_zero = pw::eq(x, 0);
      const Tensor factors = pw::where(is_zero, 1, x);
      const Tensor zeros = sum(is_zero, dims, true);
      const Tensor product = prod(factors, dims, true, {});
      Tensor others = pw::where(is_zero, pw::where(pw::eq(zeros, 1), product, 0),
                                pw::where(pw::eq(zeros, 0), product, 0));
      pointwise_into(others, PointwiseOp::true_divide, {others, factors});
      step.results[0] =
          pointwise_into(others, PointwiseOp::mul, {others, reduction.restore_axes(step.grad())});
    });
  }
  return cast_if_asked(result, dtype);
}

Tensor extreme(ReduceOp op, const Tensor& input, const Axes& dims, bool keepdim) {
  OF_CHECK(input.numel() != 0 || (dims && !dims->empty()),
           "the tensor is empty, so a dimension must be given");
  const Reduction reduction(input, dims, keepdim);
  Tensor result = reduction.run(op, input, input.dtype());
  if (needs_grad(input)) {
    // Equal extremes share the gradient.
    record(op == ReduceOp::kMax ? "AmaxBackward" : "AminBackward", {input}, {result},
           {input, result}, [reduction, dims](Backward& step) {
             const Tensor x = step.saved(0);
             const Tensor hits =
                 pw::logical_or(pw::eq(x, reduction.restore_axes(step.saved(1))), pw::isnan(x));
             const Tensor shares =
                 widened(reduction.restore_axes(step.grad())) / sum(hits, dims, true);
             step.results[0] = pw::where(hits, to_dtype(shares, x.dtype()), 0);
           });
  }
  return result;
}

Tensor truth(ReduceOp op, const Tensor& input, const Axes& dims, bool keepdim) {
  const Tensor flags = to_dtype(input, DType::kBool);
  const Reduction reduction(input, dims, keepdim);
  Tensor result;
  if (dims && dims->empty()) {
    result = clone(flags);
  } else if (reduction.count == 0) {
    result = full_on(flags, reduction.shape, op == ReduceOp::kMin);
  } else {
    result = reduction.run(op, flags, DType::kBool);
  }
  return input.dtype() == DType::kUInt8 ? to_dtype(result, DType::kUInt8) : result;
}

Tensor scan(ReduceOp op, const Tensor& input, int axis) {
  const Tensor source = contiguous(to_dtype(detach(input), accumulator_for(input.dtype())));
  Tensor result = blank(source.shape(), source.dtype(), source.device());
  dispatch(source.device(), kernels::kScan, kernels::ScanAttrs{op},
           {around_axis(writes(result), axis), around_axis(reads(source), axis)});
  return result;
}

// Each step's input is dropped before the next one's result is made.
Tensor sums_to_the_end(Tensor terms, int axis) {
  terms = flip(terms, {axis});
  terms = cumsum(terms, axis);
  return flip(terms, {axis});
}

// The gradient of cumprod is the product of the elements before i, times s[i] = grad[i] + x[i + 1]
// * s[i + 1]. Each round doubles how many terms of s are summed. It is slower than dividing, but
// has the right derivative at zeros too.
Tensor differentiable_cumprod_gradient(const Tensor& grad, const Tensor& x, int axis) {
  Tensor sums = grad;
  Tensor factors = shifted(x, axis, -1, 0);
  for (int64_t reach = 1; reach < x.shape()[axis]; reach *= 2) {
    sums = sums + factors * shifted(sums, axis, -reach, 0);
    factors = factors * shifted(factors, axis, -reach, 0);
  }
  return products_before(x, axis) * sums;
}

// Before the first zero, dividing by the element is safe. At it, the products are taken again with
// a one in its place. After it, every product has that zero as a factor. `y` is the result, if that
// is as precise as `x`.
Tensor cumprod_gradient(const Tensor& grad, const Tensor& x, const Tensor& y, int axis) {
  Tensor zeros_so_far = cumsum(pw::eq(x, 0), axis, x.dtype());
  const Tensor is_before = pw::eq(zeros_so_far, 0);
  const Tensor at_first = pw::logical_and(pw::eq(x, 0), pw::eq(zeros_so_far, 1));
  zeros_so_far = {};
  const auto weighted_sums = [&](Tensor products) {
    products = grad * products;
    return sums_to_the_end(std::move(products), axis);
  };
  Tensor result = weighted_sums(cumprod(pw::where(at_first, 1, x), axis, {}));
  result = pw::where(at_first, result, 0);
  Tensor before = weighted_sums(y.defined() ? y : cumprod(x, axis, {}));
  before = before / x;
  return pw::where(is_before, before, result);
}

Tensor cumprod(const Tensor& given, int64_t dim, MaybeDType dtype) {
  const Tensor input = cast_if_asked(given, dtype);
  const int axis = wrap_dim(dim, input.rank());
  const Tensor result = scan(ReduceOp::kProd, input, axis);
  if (needs_grad(input)) {
    record("CumprodBackward", {input}, {result}, {input, result}, [axis](Backward& step) {
      const Tensor x = widened(step.saved(0));
      if (x.numel() <= 1) {
        step.results[0] = step.grad();
        return;
      }
      if (grad_enabled()) {
        step.results[0] = differentiable_cumprod_gradient(widened(step.grad()), x, axis);
        return;
      }
      const Tensor y = step.saved(1);
      step.results[0] =
          cumprod_gradient(step.grad(), x, y.dtype() == x.dtype() ? y : Tensor(), axis);
    });
  }
  return cast_if_asked(result, dtype);
}

Tensor checked_sum_to_size(const Tensor& input, const Dims& shape) {
  broadcast_strides(shape, shape, input.shape());
  // As in PyTorch, summing to no dimensions always makes a new tensor.
  if (shape.empty() && input.rank() == 0) return sum(input);
  if (shape == input.shape()) return input;
  return sum_to_size(input.device().is_cpu() ? input : autocast_float(input), shape);
}

void split_count(SplitCall& call) {
  split_other_dims(call);
  const int rank = call.first().rank();
  for (int dim = 0; dim < rank; ++dim) {
    if ((call.dims("dim", rank) >> dim & 1U) != 0)
      call.offer(kPartialSum, {{"input", Sbp::split(dim)}});
  }
}

template <void (*kSplit)(SplitCall&)>
void split_linear(SplitCall& call) {
  kSplit(call);
  call.offer(kPartialSum, {{"input", kPartialSum}});
}

std::optional<Value> batch_sum_to_size(BatchCall& call) {
  const Dims shape = call.sample.infer_shape();
  Dims kept = call.with_batch(Dims::filled(call.rank() - shape.size(), 1));
  kept.append(shape);
  return invoke("reshape", {invoke("sum_to_size", {call.first(), kept}), call.with_batch(shape)});
}

constexpr AutocastRule kWidenedOnGpu{.cuda = AutocastPolicy::kFloatResult};
constexpr Rules kSummation{
    .split = split_linear<split_count>, .batch = batch_reduction, .forward = linear_in("input")};

const OpTable table{
    def("sum(input, dim=None, keepdim=False, *, dtype=None)", kBoth, sum,
        "The sum over the given dimensions, or over all.",
        kSummation.with_autocast(AutocastPolicy::kNone, AutocastPolicy::kFloatResult)),
    def("mean(input, dim=None, keepdim=False, *, dtype=None)", kBoth, mean,
        "The mean over the given dimensions, or over all.", kSummation),
    def("nansum(input, dim=None, keepdim=False, *, dtype=None)", kBoth, nansum,
        "The sum of the elements that are not NaN.",
        {.split = split_count, .batch = batch_reduction, .decompose = decompose_nansum}),
    def("prod(input, dim=None, keepdim=False, *, dtype=None)", kBoth, prod,
        "The product over a dimension, or over all.",
        kReduction.with_autocast(AutocastPolicy::kFloat, AutocastPolicy::kFloatResult)),
    def("amax(input, dim=None, keepdim=False)", kBoth, amax,
        "The largest values over the given dimensions.", kReduction),
    def("amin(input, dim=None, keepdim=False)", kBoth, amin,
        "The smallest values over the given dimensions.", kReduction),
    def("any(input, dim=None, keepdim=False)", kBoth, any, "Whether any element is non-zero.",
        kReduction),
    def("all(input, dim=None, keepdim=False)", kBoth, all, "Whether every element is non-zero.",
        kReduction),
    def("count_nonzero(input, dim=None)", kBoth,
        [](const Tensor& input, const Axes& dims) {
          return sum(to_dtype(input, DType::kBool), dims);
        },
        "How many elements are non-zero.", {.split = split_count, .batch = batch_reduction}),
    def("sum_to_size(input, *size)", kMethod, checked_sum_to_size,
        "Sums down to a shape that broadcasts to this one.",
        {.batch = batch_sum_to_size, .forward = linear_in("input")}),
    def("cumsum(input, dim, *, dtype=None)", kBoth, cumsum, "The running sum along a dimension.",
        {.autocast = kWidenedOnGpu,
         .split = split_linear<split_other_dims>,
         .batch = batch_reduction,
         .forward = linear_in("input")}),
    def("cumprod(input, dim, *, dtype=None)", kBoth, cumprod,
        "The running product along a dimension.",
        {.autocast = kWidenedOnGpu, .split = split_other_dims, .batch = batch_reduction}),
};

}  // namespace

Tensor sum(const Tensor& input, const Axes& dims, bool keepdim, MaybeDType dtype) {
  return add_up(input, dims, keepdim, dtype, false);
}

Tensor mean(const Tensor& input, const Axes& dims, bool keepdim, MaybeDType dtype) {
  OF_CHECK(is_floating(dtype.value_or(input.dtype())), "expected a floating-point dtype, but got ",
           dtype.value_or(input.dtype()), ". Convert with .float(), or pass dtype=");
  return add_up(input, dims, keepdim, dtype, true);
}

Tensor amax(const Tensor& input, const Axes& dims, bool keepdim) {
  return extreme(ReduceOp::kMax, input, dims, keepdim);
}

Tensor amin(const Tensor& input, const Axes& dims, bool keepdim) {
  return extreme(ReduceOp::kMin, input, dims, keepdim);
}

Tensor any(const Tensor& input, const Axes& dims, bool keepdim) {
  return truth(ReduceOp::kMax, input, dims, keepdim);
}

Tensor all(const Tensor& input, const Axes& dims, bool keepdim) {
  return truth(ReduceOp::kMin, input, dims, keepdim);
}

Tensor cumsum(const Tensor& given, int64_t dim, MaybeDType dtype) {
  const Tensor input = cast_if_asked(given, dtype);
  const int axis = wrap_dim(dim, input.rank());
  const Tensor result = scan(ReduceOp::kSum, input, axis);
  record_linear("CumsumBackward", input, result,
                [axis](const Tensor& grad) { return sums_to_the_end(grad, axis); });
  return cast_if_asked(result, dtype);
}

Tensor sum_of_squares(const Tensor& input, const Tensor& center, const Axes& dims, bool keepdim,
                      double divisor) {
  return Reduction(input, dims, keepdim)
      .run(ReduceOp::kSumSquares, input, math_dtype(input.dtype()), divisor, center);
}

Tensor with_reduced_axes(const Tensor& result, const Tensor& input, const Axes& dims) {
  return Reduction(input, dims, true).restore_axes(result);
}

Tensor sum_to_size(const Tensor& input, const Dims& shape, MaybeDType dtype) {
  const int lead = input.rank() - shape.size();
  Dims axes;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.shape()[axis] != (axis < lead ? 1 : shape[axis - lead])) axes.push_back(axis);
  }
  return reshape(axes.empty() ? cast_if_asked(input, dtype) : sum(input, axes, false, dtype),
                 shape);
}

int64_t reduced_count(const Tensor& input, const Axes& dims) {
  return Reduction(input, dims, false).count;
}

}  // namespace oneflow::ops
