// Ops that find, rank and count elements. _ops/ordering.py has the public forms of the hidden ones.

#include "oneflow/ops/search.h"

#include "oneflow/kernels/search.h"
#include "oneflow/ops/along_axis.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/lookup.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/registry.h"
#include "oneflow/ops/storage_dtypes.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {
namespace {

// It has at least one dimension.
Tensor mask_of(const Tensor& input) {
  const Tensor mask = contiguous(to_dtype(detach(input), DType::kBool));
  return mask.rank() == 0 ? view(mask, {1}) : mask;
}

// A row for each non-zero element, or if `by_axis` a column.
Tensor list_nonzero(const Tensor& input, bool by_axis) {
  const Tensor mask = mask_of(input);
  const int64_t count = item(sum(mask)).to_int();
  const Dims shape = by_axis ? Dims{mask.rank(), count} : Dims{count, mask.rank()};
  Tensor result = blank(shape, DType::kInt64, mask.device());
  dispatch(mask.device(), StreamRole::kCompute, kernels::kNonzero, {},
           {writes(by_axis ? transpose(result, 0, 1) : result), reads(mask)});
  return result;
}

Value nonzero(const Tensor& input, bool as_tuple) {
  if (as_tuple) return nonzero_by_axis(input);
  const Tensor rows = list_nonzero(input, false);
  return input.rank() == 0 ? narrow(rows, 1, 0, 0) : rows;
}

Tensor nonzero_static(const Tensor& input, int64_t size, int64_t fill_value) {
  OF_CHECK(size >= 0, "size must not be negative, but is ", size);
  Tensor result = full({size, input.rank()}, fill_value, DType::kInt64, input.device());
  if (input.numel() == 0) return result;
  dispatch(input.device(), StreamRole::kCompute, kernels::kNonzero, {},
           {updates(result), reads(mask_of(input))});
  return result;
}

Tensor count_bins(const Tensor& input, int64_t bins, const OptionalTensor& range) {
  check_same_device(input, range);
  OF_CHECK(range.defined() ? range.dtype() == DType::kFloat64 && range.shape() == Dims{2}
                           : !is_floating(input.dtype()),
           "expected integers, or a range of two float64 numbers");
  Tensor counts = full({bins}, 0, DType::kInt64, input.device());
  if (input.numel() == 0) return counts;
  dispatch(input.device(), StreamRole::kCompute, kernels::kHistogram, {},
           {updates(counts), reads(contiguous(flatten(detach(input)))),
            reads(range.defined() ? contiguous(detach(range)) : Tensor())});
  return counts;
}

Tensor index_at_rank(const Tensor& input, int64_t dim, const Tensor& ranks) {
  check_same_device(input, ranks);
  const int axis = wrap_dim(dim, input.rank());
  OF_CHECK(input.rank() > 0 && input.size(axis) > 0, "the shape ", input.shape(),
           " has nothing to rank along dimension ", axis);
  Dims shape = input.shape();
  shape[axis] = 1;
  OF_CHECK(ranks.shape() == shape, "the ranks have the shape ", ranks.shape(), ", not ", shape);

  Tensor lines = detach(input);
  int place = axis;
  if (!input.device().is_cpu()) {
    for (; place + 1 < input.rank(); ++place) lines = transpose(lines, place, place + 1);
  } else if (!is_floating(input.dtype())) {
    lines = to_dtype(lines, DType::kInt64);
  }
  Tensor result = blank(shape, DType::kInt64, input.device());
  dispatch(input.device(), StreamRole::kCompute, kernels::kSelect, {},
           {around_axis(writes(result), axis),
            around_axis(reads(checked_indices(ranks, input.size(axis), false)), axis),
            around_axis(reads(contiguous(lines)), place)});
  return result;
}

const OpTable table{
    def("nonzero(input, *, as_tuple=False)", kBoth, nonzero,
        "The positions of the non-zero elements: a row for each, or a vector per dimension."),
    def("where(condition)", kFunction, nonzero_by_axis, ""),
    def("nonzero_static(input, *, size, fill_value=-1)", kBoth, nonzero_static,
        "`nonzero`, cut or padded to `size` rows, so that it need not wait for their number."),
    def("_search_sorted(sequences, values, right, out_int32)", kHidden, search_sorted,
        "`searchsorted` of two matrices of one dtype."),
    def("_count_bins(input, bins, range=None)", kHidden, count_bins,
        "How many values lie in each of the bins that divide `range`, or equal each number."),
    def("_index_at_rank(input, dim, ranks)", kHidden, index_at_rank,
        "For each line along `dim`, the index that `argsort` would put at its rank."),
};

}  // namespace

TensorList nonzero_by_axis(const Tensor& input) {
  const Tensor columns = list_nonzero(input, true);
  TensorList axes;
  for (int axis = 0; axis < columns.size(0); ++axis) axes.push_back(select(columns, 0, axis));
  return axes;
}

Tensor packed_on_gpu(const Tensor& source, const Tensor& mask) {
  const Tensor flags = mask_of(mask);
  Tensor result = blank({item(sum(flags)).to_int()}, source.dtype(), source.device());
  const Tensor elements = contiguous(detach(source));
  Operands operands{writes(result), reads(flags), reads(elements)};
  operands[0].dtype = operands[2].dtype = word_dtype(source.dtype());
  dispatch(source.device(), StreamRole::kCompute, kernels::kCompact, {}, std::move(operands));
  return result;
}

Tensor search_sorted(const Tensor& sequences, const Tensor& values, bool right, bool narrow) {
  check_same_dtype_and_device(sequences, values);
  OF_CHECK(sequences.rank() == 2 && values.rank() == 2 && sequences.size(0) == values.size(0),
           "expected two matrices of one height, not ", sequences.shape(), " and ", values.shape());
  Tensor places = blank(values.shape(), narrow ? DType::kInt32 : DType::kInt64, values.device());
  dispatch(
      values.device(), kernels::kSearchSorted, kernels::SearchAttrs{right},
      {writes(places), reads(contiguous(detach(sequences))), reads(contiguous(detach(values)))});
  return places;
}

}  // namespace oneflow::ops
