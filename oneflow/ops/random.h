#pragma once

#include "oneflow/ops/types.h"

namespace oneflow::ops {

Tensor dropout(const Tensor& input, double p, bool training, bool in_place);
// Which elements dropout keeps.
Tensor dropout_mask(const Tensor& input, double p);

// Non-negative int64 from the device's default generator, to seed a library's generator with.
Tensor random_seeds(const Dims& shape, Device device);

}  // namespace oneflow::ops
