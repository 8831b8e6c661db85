#pragma once

// Copies, casts and moves between devices.

#include <optional>

#include "oneflow/ops/types.h"

namespace oneflow::ops {

// Broadcasts, casts and changes device as needed. A copy to the host waits unless `non_blocking`.
Tensor copy_(const Tensor& target, const Tensor& source, bool non_blocking = false);
Tensor fill_(const Tensor& target, const Arg& value);
// Throws if the number overflows the dtype.
Scalar checked_cast(Scalar value, DType dtype);
// The same for a number that fills `target`. As in PyTorch, a single 16-bit element may overflow.
Scalar fill_value(const Tensor& target, Scalar value);

Tensor clone(const Tensor& input, MemoryFormat format = MemoryFormat::kPreserve);
// A copy with these strides, which are dense.
Tensor clone_with_strides(const Tensor& input, const Dims& strides);

// These return `input` itself if it is already as asked.
Tensor contiguous(const Tensor& input, MemoryFormat format = MemoryFormat::kContiguous);
Tensor to_dtype(const Tensor& input, DType dtype);
// In math_dtype(), for a sum or a formula of several steps that is rounded only at its end.
inline Tensor widened(const Tensor& input) { return to_dtype(input, math_dtype(input.dtype())); }
Tensor to_device(const Tensor& input, Device device);
Tensor pin_memory(const Tensor& input);

// Waits for the value of a one-element tensor.
Scalar item(const Tensor& input);

// What `out=` does: gives `target` the shape of `result`, and copies it there.
void write_out(const Tensor& target, const Tensor& result);

}  // namespace oneflow::ops
