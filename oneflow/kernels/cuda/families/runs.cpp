#include "oneflow/kernels/cuda/families/runs.h"

#include <algorithm>
#include <bit>

namespace oneflow::cuda {
namespace {

// These count the loads of one thread. A team grows until its members have kFewestSteps each.
constexpr int64_t kFewestSteps = 4;
// Up to this many take less time than the second launch that chunks need.
constexpr int64_t kStepsWorthOneLaunch = 48;
constexpr int64_t kFewestStepsPerChunk = 16;
constexpr int64_t kMostStepsPerChunk = 1024;
constexpr int64_t kLongShare = 32;
// As many as have room for their registers, so that the whole grid runs at once.
constexpr int64_t kBlocksPerMultiprocessor = 4;
constexpr int64_t kEnoughThreads = int64_t{1} << 18;
// It still reads whole sectors.
constexpr int kSmallestTeam = 8;

int power_of_two(int64_t wanted, int limit) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(wanted, limit))));
}

}  // namespace

Runs whole_runs(int64_t count, int64_t length, bool adjacent) {
  const int side_by_side = adjacent ? 1 : power_of_two(count, kWarpSize);
  const int size = power_of_two(ceil_div(length, kFewestSteps), kThreads / side_by_side);
  return {count, length, length, 1, {size, adjacent ? 1 : kThreads / size}};
}

Runs swept_rows(int64_t count, int64_t length, DType dtype) {
  const Team team = whole_runs(count, ceil_div(length, pack_width(dtype)), true).team;
  return {count, length, length, 1, team};
}

Runs held_rows(int64_t count, int64_t length, int steps) {
  return {count, length, length, 1, {power_of_two(ceil_div(length, steps), kThreads), 1}};
}

Runs chunked_runs(int64_t count, int64_t length, bool adjacent, const CudaStream& stream) {
  Runs runs = whole_runs(count, length, adjacent);
  // Members exchange more than they load, so while there are enough threads they take longer
  // shares.
  int& size = runs.team.size;
  while (adjacent && size > kSmallestTeam && count * size / 2 >= kEnoughThreads &&
         length * 2 / size <= kLongShare) {
    size /= 2;
  }
  const int64_t steps = ceil_div(length, runs.team.size);
  if (steps <= kStepsWorthOneLaunch) return runs;
  const int64_t to_fill = kBlocksPerMultiprocessor * stream.multiprocessors() / grid_for(runs).x;
  const int64_t wanted = std::max(std::min(to_fill, steps / kFewestStepsPerChunk),
                                  ceil_div(steps, kMostStepsPerChunk));
  runs.chunk = ceil_div(steps, std::min<int64_t>(wanted, kMaxGridY)) * runs.team.size;
  runs.chunks = static_cast<int>(ceil_div(length, runs.chunk));
  return runs;
}

}  // namespace oneflow::cuda
