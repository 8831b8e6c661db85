// The kernels of kernels/distances.h, without a gradient. _ops/distances.py builds on them.

#include "oneflow/kernels/distances.h"

#include "oneflow/ops/copy.h"
#include "oneflow/ops/registry.h"
#include "oneflow/ops/view.h"
#include "oneflow/tensor/dispatch.h"

namespace oneflow::ops {
namespace {

// Without `others`, the pairs are those within `points`, condensed.
struct Pairs {
  Pairs(const Tensor& points, const OptionalTensor& others, bool euclidean)
      : attrs{euclidean, !others.defined()} {
    const Tensor& second = others.defined() ? others : points;
    check_same_dtype_and_device(points, second);
    OF_CHECK(points.dtype() == DType::kFloat32 || points.dtype() == DType::kFloat64,
             "expected float32 or float64, but got ", points.dtype());
    OF_CHECK(points.rank() == 3 && second.rank() == 3 && points.numel() > 0 && second.numel() > 0 &&
                 points.size(0) == (attrs.condensed ? 1 : second.size(0)) &&
                 points.size(2) == second.size(2),
             "the shapes ", points.shape(), " and ", second.shape(), " are no sets of points");
    rows = contiguous(detach(points));
    columns = contiguous(transpose(detach(second), 1, 2));
  }

  Dims shape() const {
    if (attrs.condensed) return {rows.size(1) * (rows.size(1) - 1) / 2};
    return {rows.size(0), rows.size(1), columns.size(2)};
  }

  kernels::DistanceAttrs attrs;
  Tensor rows;
  Tensor columns;
};

Tensor distances(const Tensor& points, const OptionalTensor& others, bool euclidean) {
  const Pairs pairs(points, others, euclidean);
  Tensor result = blank(pairs.shape(), points.dtype(), points.device());
  dispatch(points.device(), kernels::kDistances, pairs.attrs,
           {writes(result), reads(pairs.rows), reads(pairs.columns)});
  return result;
}

Tensor sum_differences(const Tensor& weights, const Tensor& points, const OptionalTensor& others,
                       bool euclidean) {
  const Pairs pairs(points, others, euclidean);
  check_same_dtype_and_device(points, weights);
  OF_CHECK(weights.shape() == pairs.shape(), "expected weights of shape ", pairs.shape(),
           ", but got ", weights.shape());
  Tensor result = blank(points.shape(), points.dtype(), points.device());
  dispatch(points.device(), kernels::kSumDifferences, pairs.attrs,
           {writes(result), reads(contiguous(detach(weights))), reads(pairs.rows),
            reads(pairs.columns)});
  return result;
}

const OpTable table{
    def("_distances(points, others, euclidean)", kHidden, distances,
        "The 1-norm or 2-norm distances between batches of points."),
    def("_sum_differences(weights, points, others, euclidean)", kHidden, sum_differences,
        "For each point, the weighted sum of its differences from the others, or of their signs."),
};

}  // namespace
}  // namespace oneflow::ops
