#pragma once

// The kernels of detection models. detection_math.h has their arithmetic.

#include "oneflow/kernels/detection_math.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct SamplingAttrs {
  detection::Job job{};
  detection::Geometry geometry{};
  bool deterministic = false;
};

// The arrays of detection::Work, in float32 or float64, of which none is empty. Those that the job
// does not name are absent. The image has 4 dimensions and the samples have 5.
struct SamplingOperand {
  enum : uint8_t { kImage, kSamples, kPlaces, kImageOfBox, kMask, kPlacesGrad, kMaskGrad, kCount };
};
inline constexpr vm::KernelSpec kSampleImage{"sample_image"};

// A lane has up to `lane_channels`, but for kOffsetGrad, which sums over a whole group.
inline detection::Work sampling_work(const vm::KernelContext& context, int64_t lane_channels) {
  using O = SamplingOperand;
  const auto attrs = context.attrs<SamplingAttrs>();
  const auto data = [&](int which) {
    return context.operands[which].present() ? context.operands[which].data : nullptr;
  };
  const Dims& image = context.operands[O::kImage].shape;
  const Dims& samples = context.operands[O::kSamples].shape;
  const int64_t group_channels = image[1] / attrs.geometry.groups;
  if (attrs.job == detection::Job::kOffsetGrad) lane_channels = group_channels;
  return {.image = data(O::kImage),
          .samples = data(O::kSamples),
          .places = data(O::kPlaces),
          .image_of_box = static_cast<const detection::Long*>(data(O::kImageOfBox)),
          .mask = data(O::kMask),
          .places_grad = data(O::kPlacesGrad),
          .mask_grad = data(O::kMaskGrad),
          .geometry = attrs.geometry,
          .channels = image[1],
          .height = image[2],
          .width = image[3],
          .count = samples[0],
          .taps = samples[2],
          .rows = samples[3],
          .columns = samples[4],
          .lane_channels = lane_channels,
          .lanes = attrs.geometry.groups * ((group_channels - 1) / lane_channels + 1),
          .steps = samples.product() / samples[1]};
}

// Non-maximum suppression. Operands, all contiguous: bools [count] that say which boxes are kept;
// the boxes [count, 4] in float32 or float64, best first; and optionally their int64 classes
// [count]. A box goes if it overlaps an earlier one of its class that is kept. Attributes: the
// limit, a double.
inline constexpr vm::KernelSpec kSuppressBoxes{"suppress_boxes"};

}  // namespace oneflow::kernels
