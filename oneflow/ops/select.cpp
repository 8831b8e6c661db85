#include "oneflow/kernels/select.h"

#include "oneflow/ops/along_axis.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/index.h"
#include "oneflow/ops/lookup.h"
#include "oneflow/ops/registry.h"
#include "oneflow/ops/sort.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {
namespace {

Tensor index_at_rank(const Tensor& input, int64_t dim, const Tensor& ranks) {
  check_same_device(input, ranks);
  const int axis = wrap_dim(dim, input.rank());
  OF_CHECK(input.rank() > 0 && input.size(axis) > 0, "the shape ", input.shape(),
           " has nothing to rank along dimension ", axis);
  Dims shape = input.shape();
  shape[axis] = 1;
  OF_CHECK(ranks.shape() == shape, "the ranks have the shape ", ranks.shape(), ", not ", shape);
  if (!input.device().is_cpu())
    return gather(sort(detach(input), axis, false).indices, axis, ranks);

  const DType dtype = is_floating(input.dtype()) ? input.dtype() : DType::kInt64;
  Tensor result = blank(shape, DType::kInt64, input.device());
  dispatch(input.device(), StreamRole::kCompute, kernels::kSelect, {},
           {around_axis(writes(result), axis),
            around_axis(reads(checked_indices(ranks, input.size(axis), false)), axis),
            around_axis(reads(contiguous(to_dtype(detach(input), dtype))), axis)});
  return result;
}

const OpTable table{
    def("_index_at_rank(input, dim, ranks)", kHidden, index_at_rank,
        "For each line along `dim`, the index that `argsort` would put at its rank."),
};

}  // namespace
}  // namespace oneflow::ops
