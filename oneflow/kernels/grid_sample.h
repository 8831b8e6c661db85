#pragma once

// Reads images, or volumes, between their pixels. The attributes of both kernels are grid::Options.

#include "oneflow/kernels/grid_operands.h"
#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

// Operands, all contiguous and of one floating dtype: output [batch, channels, points], input
// [batch, channels, 2 or 3 sizes], and the grid [batch, points, 2 or 3].
inline constexpr vm::KernelSpec kGridSample{"grid_sample"};

// Operands: the output's gradient, the input and the grid, as above; then two optional results. The
// input's gradient has math_dtype() and is added to, on CUDA in no fixed order. The grid's is
// written.
inline constexpr vm::KernelSpec kGridSampleGrad{"grid_sample_grad"};

}  // namespace oneflow::kernels
