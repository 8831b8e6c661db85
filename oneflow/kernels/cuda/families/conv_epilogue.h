#pragma once

#include "oneflow/kernels/cuda/compilation/launcher.h"
#include "oneflow/kernels/cuda/device/conv_epilogue.cuh"

namespace oneflow::cuda {

// Arguments: dtype, how many elements a thread takes.
inline constexpr KernelTemplate<EpilogueParams, DType, int> kConvEpilogue{"conv_epilogue.cuh",
                                                                          "conv_epilogue"};

inline constexpr KernelTemplate<ScaleWeightParams, DType, int> kScaleWeight{"conv_epilogue.cuh",
                                                                            "scale_weight"};

// That of kernels::kConvWithEpilogue. The other convolutions have an empty one.
struct ConvEpilogue {
  vm::Operand shift;
  vm::Operand scale;
  vm::Operand residual;
  bool relu = false;
  // The shift must be added before the sums are rounded.
  bool is_bias = false;

  bool empty() const { return !(shift.present() || scale.present() || residual.present() || relu); }
  EpilogueOperands for_kernel() const;
  // As a kernel of its own.
  void apply(vm::KernelContext& context, const vm::Operand& output) const;
  // The shift at each element of the output, and all the rest.
  vm::Operand spread_shift(const vm::Operand& output) const;
  ConvEpilogue after_shift() const { return {{}, {}, residual, relu}; }

  // cuDNN's precompiled engines need a shift of the output's dtype, and take no scale.
  bool suits_cudnn(DType dtype) const;
  // One that does suit. If there is a scale, `weight` becomes a scaled copy in scratch memory.
  ConvEpilogue adapted_to_cudnn(vm::KernelContext& context, vm::Operand& weight) const;
};

}  // namespace oneflow::cuda
