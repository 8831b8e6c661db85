#include "oneflow/kernels/distances.h"

#include "oneflow/kernels/cuda/compilation/catalog.h"
#include "oneflow/kernels/cuda/families/runs.h"

namespace oneflow::cuda {
namespace {

template <bool kSums>
void launch(vm::KernelContext& context) {
  const auto attrs = context.attrs<kernels::DistanceAttrs>();
  const vm::Operand& points = context.operands[kSums ? 2 : 1];
  const vm::Operand& others = context.operands.back();
  const int64_t sets = points.shape[0];
  const int64_t rows = points.shape[1];
  const int64_t columns = others.shape[2];
  const int64_t groups = ceil_div(kSums ? points.shape[2] : rows, kDistanceGroup);
  constexpr int kColumnsEach = 16;
  const DistanceParams params{.result = context.operands[0].data,
                              .weights = context.operands[1].data,
                              .points = points.data,
                              .others = others.data,
                              .size = points.shape[2],
                              .rows = Divisor::of(rows),
                              .columns = Divisor::of(columns),
                              .groups = Divisor::of(groups),
                              .runs = kSums ? held_rows(sets * rows * groups, columns, kColumnsEach)
                                            : held_rows(sets * groups * columns, 1, 1),
                              .condensed = attrs.condensed};
  (kSums ? catalog::kSumDifferences : catalog::kDistances)
      .launch(context, grid_for(params.runs), params, points.dtype, attrs.euclidean);
}

const vm::KernelRegistration measure(DeviceType::kCuda, kernels::kDistances, launch<false>);
const vm::KernelRegistration sum(DeviceType::kCuda, kernels::kSumDifferences, launch<true>);

}  // namespace
}  // namespace oneflow::cuda
