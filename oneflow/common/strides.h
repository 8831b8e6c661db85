#pragma once

// Arithmetic on shapes and strides. Strides count elements and are never negative.

#include <cstdint>

#include "oneflow/common/dims.h"

namespace oneflow {

enum class MemoryFormat : uint8_t { kContiguous, kChannelsLast, kChannelsLast3d, kPreserve };

Dims contiguous_strides(const Dims& shape);
// Axis 1 varies fastest. The shape has at least two axes.
Dims channels_last_strides(const Dims& shape);
// Dense strides whose axes are ordered in memory as those of `like` are.
Dims dense_strides_like(const Dims& shape, const Dims& like);

// These four ignore the strides of axes of size 1, and hold for an empty shape.
bool same_order(const Dims& shape, const Dims& a, const Dims& b);
bool is_contiguous(const Dims& shape, const Dims& strides);
bool is_channels_last(const Dims& shape, const Dims& strides);
// Contiguous in some order of the axes: no gaps and no element twice.
bool is_dense(const Dims& shape, const Dims& strides);

// How many elements lie from the first element to just past the last.
int64_t extent(const Dims& shape, const Dims& strides);

Dims broadcast_shapes(const Dims& a, const Dims& b);
// The strides that present a tensor in the shape `target`, to which it must be broadcastable.
Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target);

// Resolves a negative axis. A 0-dim tensor accepts 0 and -1.
int wrap_dim(int64_t dim, int rank);

}  // namespace oneflow
