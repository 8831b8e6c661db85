// Ops that repeat a tensor's elements.

#include "oneflow/ops/copy.h"
#include "oneflow/ops/creation.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/join.h"
#include "oneflow/ops/pointwise.h"
#include "oneflow/ops/reduce.h"
#include "oneflow/ops/registry.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {
namespace {

// Repeats along one axis: the whole of it, or else each position in turn.
Tensor repeat_along(const Tensor& input, int axis, int64_t count, bool whole) {
  OF_CHECK(count >= 0, "cannot repeat ", count, " times");
  const int added = whole ? axis : axis + 1;
  Dims repeated = input.shape();
  repeated.insert(added, count);
  return flatten(clone(expand(unsqueeze(input, added), repeated), MemoryFormat::kContiguous), axis,
                 axis + 1);
}

Tensor repeat(const Tensor& input, const Dims& counts) {
  OF_CHECK(counts.size() >= input.rank(), "the counts ", counts,
           " are fewer than the dimensions of the shape ", input.shape());
  Tensor result = with_rank_at_least({input}, counts.size())[0];
  // Counts of 0 come first, so that an empty result takes no memory on the way.
  for (int axis = 0; axis < counts.size(); ++axis) {
    if (counts[axis] == 0) result = repeat_along(result, axis, 0, true);
  }
  for (int axis = counts.size() - 1; axis >= 0; --axis) {
    if (counts[axis] != 0 && counts[axis] != 1)
      result = repeat_along(result, axis, counts[axis], true);
  }
  return result.shares_storage(input) ? clone(result, MemoryFormat::kContiguous) : result;
}

Tensor tile(const Tensor& input, const Dims& counts) {
  Dims padded = Dims::filled(input.rank() - counts.size(), 1);
  padded.append(counts);
  return repeat(input, padded);
}

Tensor repeat_interleave(const Tensor& input, const Arg& repeats, std::optional<int64_t> dim) {
  const Tensor source = dim ? input : flatten(input);
  const int64_t length = source.size(dim.value_or(0));
  const int axis = wrap_dim(dim.value_or(0), source.rank());
  const Tensor& counts = repeats.tensor;
  OF_CHECK_AS(kType, category(repeats.is_tensor() ? counts.dtype() : repeats.scalar.dtype()) == 1,
              "repeats must be integers");
  if (!repeats.is_tensor()) return repeat_along(source, axis, repeats.scalar.to_int(), false);
  if (counts.numel() == 1) return repeat_along(source, axis, item(counts).to_int(), false);

  OF_CHECK(counts.shape() == Dims{length}, "repeats has shape ", counts.shape(),
           ", but the dimension has size ", length);
  OF_CHECK(!item(any(pw::lt(counts, 0))).to_bool(), "repeats must not be negative");
  // Each run's end adds one to the source position of everything after it.
  const int64_t total = item(sum(counts)).to_int();
  const Tensor steps = full({total + 1}, 0, DType::kInt64, counts.device());
  index_put_(steps, {cumsum(counts, 0)}, full_on(steps, {}, 1), true);
  return index_select(source, axis, cumsum(narrow(steps, 0, 0, total), 0));
}

TensorList meshgrid(const TensorList& vectors, const std::optional<std::string>& indexing) {
  OF_CHECK(!indexing || indexing == "ij" || indexing == "xy", "indexing must be 'ij' or 'xy'");
  OF_CHECK(!vectors.empty(), "expected at least one tensor");
  Dims shape;
  for (const Tensor& vector : vectors) {
    OF_CHECK(vector.rank() <= 1, "expected vectors, but one has shape ", vector.shape());
    check_same_dtype_and_device(vectors[0], vector);
    shape.push_back(vector.numel());
  }
  TensorList grids;
  for (int axis = 0; axis < shape.size(); ++axis) {
    Dims line = Dims::filled(shape.size(), 1);
    line[axis] = shape[axis];
    const Tensor grid = expand(view(vectors[axis], line), shape);
    grids.push_back(indexing == "xy" && shape.size() > 1 ? transpose(grid, 0, 1) : grid);
  }
  return grids;
}

const OpTable table{
    def("repeat(input, *repeats)", kMethod, repeat,
        "Copies of the whole tensor, laid side by side along each dimension."),
    def("tile(input, *dims)", kBoth, tile, "As repeat, with ones put in front of too few counts."),
    def("repeat_interleave(input, repeats, dim=None)", kBoth, repeat_interleave,
        "Repeats each position along a dimension."),
    def("meshgrid(*tensors, indexing=None)", kFunction, meshgrid,
        "The coordinates of the grid that vectors span."),
};

}  // namespace
}  // namespace oneflow::ops
