#include "oneflow/kernels/detection.h"

#include <algorithm>
#include <numeric>

#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/simd.h"

namespace oneflow::kernels::cpu {
namespace {

using detection::Job;

// Threads that add to the image take whole lanes.
template <Job kJob>
void run_job(vm::KernelContext& ctx) {
  const detection::Work work = sampling_work(ctx, detection::Work::kMostLaneChannels);
  const int64_t unit = adds_to_image(kJob) ? work.steps : 1;
  const int64_t items = work.lanes * work.steps;
  visit_float_type(ctx.operands[SamplingOperand::kImage].dtype, [&]<class T>(T) {
    parallel_for(items / unit, 4 * items * work.lane_channels, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin * unit; item < end * unit; ++item) {
        detection::run_step<kJob, T>(work, item / work.steps, item % work.steps,
                                     [](T* address, T value) { *address += value; });
      }
    });
  });
}

void sample_image(vm::KernelContext& ctx) {
  switch (ctx.attrs<SamplingAttrs>().job) {
    case Job::kAlign:
      return run_job<Job::kAlign>(ctx);
    case Job::kAlignGrad:
      return run_job<Job::kAlignGrad>(ctx);
    case Job::kFindLargest:
      return run_job<Job::kFindLargest>(ctx);
    case Job::kDeform:
      return run_job<Job::kDeform>(ctx);
    case Job::kDeformGrad:
      return run_job<Job::kDeformGrad>(ctx);
    case Job::kOffsetGrad:
      return run_job<Job::kOffsetGrad>(ctx);
  }
}

// Class by class, each box is compared with those that have been kept.
void suppress_boxes(vm::KernelContext& ctx) {
  bool* is_kept = ctx.operands[0].as<bool>();
  const int64_t count = ctx.operands[0].numel();
  const int64_t* classes = ctx.operands[2].present() ? ctx.operands[2].as<int64_t>() : nullptr;
  const auto class_of = [&](int64_t box) { return classes != nullptr ? classes[box] : 0; };
  const auto limit = ctx.attrs<double>();
  auto* order = scratch_array<int64_t>(ctx, count);
  std::iota(order, order + count, int64_t{0});
  if (classes != nullptr) std::ranges::stable_sort(order, order + count, {}, class_of);
  visit_float_type(ctx.operands[1].dtype, [&]<class T>(T) {
    T* kept = scratch_array<T>(ctx, 4 * count);
    T* end = kept;
    for (int64_t i = 0; i < count; ++i) {
      if (i > 0 && class_of(order[i]) != class_of(order[i - 1])) end = kept;
      const T* box = ctx.operands[1].as<T>() + 4 * order[i];
      const T* rival = kept;
      while (rival < end && !detection::overlap(rival, box, limit)) rival += 4;
      is_kept[order[i]] = rival == end;
      if (rival == end) end = std::copy_n(box, 4, end);
    }
  });
}

const vm::KernelRegistration kSampling{DeviceType::kCpu, kSampleImage, sample_image};
const vm::KernelRegistration kSuppression{DeviceType::kCpu, kSuppressBoxes, suppress_boxes};

}  // namespace
}  // namespace oneflow::kernels::cpu
