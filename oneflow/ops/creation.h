#pragma once

#include <optional>

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// The CPU if none is given. Throws if the device does not exist.
Device resolve_device(std::optional<Device> device);

// What the `_like` functions start from: a blank tensor that follows `like` unless told otherwise.
Tensor blank_following(const Tensor& like, std::optional<DType> dtype, std::optional<Device> device,
                       std::optional<MemoryFormat> format);

Tensor full(const Dims& shape, Scalar value, DType dtype, Device device);
// With the dtype and device of `like`.
inline Tensor full_on(const Tensor& like, const Dims& shape, Scalar value) {
  return full(shape, value, like.dtype(), like.device());
}
inline Tensor zeros_on(const Tensor& like, const Dims& shape) { return full_on(like, shape, 0); }

// The `count` values start, start + step, and so on.
Tensor progression(Scalar start, Scalar step, int64_t count, DType dtype, Device device);
inline Tensor positions_up_to(int64_t count, Device device) {
  return progression(0, 1, count, DType::kInt64, device);
}

}  // namespace oneflow::ops
