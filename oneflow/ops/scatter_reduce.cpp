#include "oneflow/kernels/scatter_reduce.h"

#include "oneflow/ops/along_axis.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/lookup.h"
#include "oneflow/ops/recording.h"
#include "oneflow/ops/registry.h"
#include "oneflow/ops/settings.h"
#include "oneflow/ops/view.h"
#include "oneflow/vm/errors/origin.h"

namespace oneflow::ops {
namespace {

using kernels::ReduceOp;

// The index is broadcast to the source. _ops/scattering.py has the gradients.
Tensor scatter_reduce(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                      const std::string& reduce) {
  const vm::OpScope scope("scatter_reduce");
  check_same_dtype_and_device(input, source);
  check_same_device(input, index);
  OF_CHECK(reduce == "prod" || reduce == "amax" || reduce == "amin", "there is no reduction '",
           reduce, "'");
  const int axis = wrap_dim(dim, input.rank());
  OF_CHECK(input.rank() > 0 && source.rank() == input.rank(), "the source ", source.shape(),
           " and the input ", input.shape(), " must have one rank, which is not 0");
  Dims shape = source.shape();
  shape[axis] = input.size(axis);
  OF_CHECK(shape == input.shape(), "the source ", source.shape(), " does not fit the input ",
           input.shape(), " outside dimension ", axis);
  if (source.numel() == 0) return clone(detach(input));
  OF_CHECK_AS(kIndex, input.size(axis) > 0, "cannot index dimension ", axis, ", which has size 0");

  const DType dtype = compute_dtype(input.dtype());
  const Tensor result = copy_(blank(shape, dtype, input.device()), detach(input));
  const bool stays = source.device().is_cpu() && is_16bit_float(source.dtype());
  const Tensor values = contiguous(stays ? detach(source) : to_dtype(detach(source), dtype));
  const vm::Operand lines = around_axis(reads(values), axis);
  const Tensor places =
      reshape(expand(checked_indices(index, input.size(axis), false), source.shape()), lines.shape);
  const ReduceOp op = reduce == "prod"   ? ReduceOp::kProd
                      : reduce == "amax" ? ReduceOp::kMax
                                         : ReduceOp::kMin;
  const bool in_order = op == ReduceOp::kProd && deterministic_algorithms();
  dispatch(input.device(), kernels::kScatterReduce, kernels::ScatterReduceAttrs{op, in_order},
           {around_axis(updates(result), axis), lines, reads(places)});
  return to_dtype(result, input.dtype());
}

// The older spelling of scatter_add and of a product.
Tensor scatter_reducing_(const Tensor& target, int64_t dim, const Tensor& index, const Arg& source,
                         const std::string& reduce) {
  OF_CHECK(reduce == "add" || reduce == "multiply", "reduce must be 'add' or 'multiply', but is '",
           reduce, "'");
  if (reduce == "add" || index.numel() == 0) return scatter_(target, dim, index, source, true);
  OF_CHECK_AS(kNotImplemented, !needs_grad(target, source.tensor),
              "'multiply' has no gradient. Use scatter_reduce with 'prod'");
  OF_CHECK(index.dtype() == DType::kInt64 || index.dtype() == DType::kInt32,
           "expected int64 or int32 indices, but their dtype is ", index.dtype());
  const auto as_lines = [](const Tensor& tensor) {
    return tensor.rank() == 0 ? unsqueeze(tensor, 0) : tensor;
  };
  const Tensor places = as_lines(index);
  Tensor part = as_lines(target);
  Tensor factors = source.is_tensor() ? as_lines(source.tensor)
                                      : expand(full_on(target, {}, source.scalar), places.shape());
  OF_CHECK(part.rank() == places.rank() && factors.rank() == places.rank(), "the index ",
           index.shape(), " must have as many dimensions as the input and the source");
  for (int axis = 0; axis < places.rank(); ++axis) {
    factors = narrow(factors, axis, 0, places.size(axis));
    if (axis != wrap_dim(dim, part.rank())) part = narrow(part, axis, 0, places.size(axis));
  }
  copy_(part, scatter_reduce(part, dim, places, factors, "prod"));
  return target;
}

Tensor scatter_reducing(const Tensor& input, int64_t dim, const Tensor& index, const Arg& source,
                        const std::string& reduce) {
  return scatter_reducing_(clone(input, MemoryFormat::kContiguous), dim, index, source, reduce);
}

const OpTable table{
    def("scatter(input, dim, index, src, *, reduce)", kBoth, scatter_reducing, ""),
    def("scatter(input, dim, index, value, *, reduce)", kBoth, scatter_reducing, ""),
    def("scatter_(input, dim, index, src, *, reduce)", kMethod, scatter_reducing_, ""),
    def("scatter_(input, dim, index, value, *, reduce)", kMethod, scatter_reducing_, ""),
    def("_scatter_reduce(input, dim, index, source, reduce)", kHidden, scatter_reduce,
        "A scatter in which what meets is reduced by 'prod', 'amax' or 'amin'. It has no "
        "gradient."),
};

}  // namespace
}  // namespace oneflow::ops
