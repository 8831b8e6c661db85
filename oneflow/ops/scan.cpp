// The scans that ops written in Python are built on. Those ops have the gradients.

#include "oneflow/kernels/log_scan.h"
#include "oneflow/kernels/reduce.h"
#include "oneflow/ops/along_axis.h"
#include "oneflow/ops/copy.h"
#include "oneflow/ops/registry.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {
namespace {

using kernels::ReduceOp;

Tensor scan(const Tensor& input, int64_t dim, const std::string& reduce) {
  OF_CHECK(reduce == "max" || reduce == "min" || reduce == "logsumexp", "there is no reduction '",
           reduce, "'");
  if (reduce == "logsumexp") check_floating(input);
  const int axis = wrap_dim(dim, input.rank());
  const DType dtype = is_floating(input.dtype()) ? input.dtype() : DType::kInt64;
  const Tensor source = contiguous(to_dtype(detach(input), dtype));
  const Tensor result = blank(source.shape(), dtype, source.device());
  dispatch(source.device(), reduce == "logsumexp" ? kernels::kLogScan : kernels::kScan,
           kernels::ScanAttrs{reduce == "min" ? ReduceOp::kMin : ReduceOp::kMax},
           {around_axis(writes(result), axis), around_axis(reads(source), axis)});
  return to_dtype(result, input.dtype());
}

const OpTable table{
    def("_scan(input, dim, reduce)", kHidden, scan,
        "The running 'max', 'min' or 'logsumexp' along `dim`. It has no gradient."),
};

}  // namespace
}  // namespace oneflow::ops
