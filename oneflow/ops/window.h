#pragma once

// What convolution and pooling share: arguments with an entry per spatial axis, and images that may
// lack a batch axis or have only one spatial axis.

#include <cstdint>

#include "oneflow/ops/copy.h"
#include "oneflow/ops/types.h"
#include "oneflow/ops/view.h"

namespace oneflow::ops {

// What the binding makes of a None in `output_size`. No caller means this number.
inline constexpr int64_t kKeepSize = -0x5a5a5a5a5a5a5a5a;

// Repeats a single value, and checks the range. A 1-d op runs as a 2-d one of height 1, so its
// argument gets `neutral` in front.
inline Dims per_axis(const char* name, const Dims& values, int spatial_rank, int64_t least,
                     int64_t neutral) {
  OF_CHECK(values.size() == 1 || values.size() == spatial_rank, "expected ", name, " to have 1 or ",
           spatial_rank, " values, but it is ", values);
  for (int64_t value : values) {
    OF_CHECK(value >= least && value <= (1 << 30), name, " must be from ", least,
             " to 2^30, but is ", values);
  }
  Dims result = values.size() == 1 ? Dims::filled(spatial_rank, values[0]) : values;
  if (spatial_rank == 1) result.insert(0, neutral);
  return result;
}

class ImageForm {
 public:
  ImageForm(const Tensor& input, int spatial_rank)
      : line_(spatial_rank == 1), batched_(input.rank() == spatial_rank + 2) {
    OF_CHECK(batched_ || input.rank() == spatial_rank + 1, "expected a ", spatial_rank + 1,
             "-d (unbatched) or ", spatial_rank + 2, "-d (batched) input, but its shape is ",
             input.shape());
  }

  Tensor for_kernel(const Tensor& image) const {
    return with_height(batched_ ? image : unsqueeze(image, 0));
  }
  Tensor with_height(const Tensor& tensor) const { return line_ ? unsqueeze(tensor, 2) : tensor; }

  // `image` is a new result. As in PyTorch, only those of two or more axes are ever channels-last.
  Tensor for_user(Tensor image) const {
    if (line_) image = contiguous(squeeze(image, Dims{2}));
    if (!batched_) image = squeeze(image, Dims{0});
    image->base = {};
    return image;
  }

 private:
  bool line_;
  bool batched_;
};

// Integers have kernels on the CPU alone.
inline void check_image_dtype(const Tensor& image) {
  if (image.dtype() == DType::kBool || !image.device().is_cpu()) check_floating(image);
}

inline Tensor blank_image(const Dims& shape, MemoryFormat format, DType dtype, Device device) {
  return blank(shape, strides_for(shape, format), dtype, device);
}

}  // namespace oneflow::ops
