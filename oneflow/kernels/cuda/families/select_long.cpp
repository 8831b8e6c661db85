#include "oneflow/kernels/cuda/families/select_long.h"

#include <algorithm>

#include "oneflow/kernels/cuda/compilation/catalog.h"

namespace oneflow::cuda {

void select_from_long_rows(vm::KernelContext& context, const vm::Operand& input,
                           SelectLongParams params) {
  constexpr int64_t kBlocksPerMultiprocessor = 8;
  constexpr int64_t kShortestChunk = 4096;
  constexpr int64_t kLongestChunk = int64_t{1} << 30;
  CudaStream& stream = stream_of(context);
  const int64_t rows = input.shape[0];
  const auto bytes = static_cast<int>(item_size(input.dtype));
  const int64_t wanted = ceil_div(kBlocksPerMultiprocessor * stream.multiprocessors(), rows);
  params.input = input.data;
  params.length = input.shape[1];
  params.chunk =
      std::min(ceil_div(input.shape[1], wanted * kShortestChunk) * kShortestChunk, kLongestChunk);
  params.chunks = Divisor::of(ceil_div(params.length, params.chunk));
  const Grid grid{rows * params.chunks.value};
  const size_t histogram_bytes = rows * bytes * kThreads * sizeof(*params.histograms);
  params.histograms = static_cast<unsigned long long*>(context.scratch(histogram_bytes));
  params.counts = static_cast<ChosenCounts*>(context.scratch(grid.x * sizeof(ChosenCounts)));
  if (!stream.is_dry_run)
    check(cudaMemsetAsync(params.histograms, 0, histogram_bytes, stream.handle()), "clear counts");
  for (params.launch = 0; params.launch < bytes + 2; ++params.launch)
    catalog::kSelectLong.launch(context, grid, params, input.dtype);
}

}  // namespace oneflow::cuda
