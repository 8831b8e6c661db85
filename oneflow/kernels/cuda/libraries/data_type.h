#pragma once

#include <library_types.h>

#include "oneflow/common/dtype.h"

namespace oneflow::cuda {

// What NVIDIA's libraries call a float, or a complex number of two. Those have 32 or 64 bits each.
constexpr cudaDataType data_type(DType real, bool complex = false) {
  if (real == DType::kFloat16) return CUDA_R_16F;
  if (real == DType::kBFloat16) return CUDA_R_16BF;
  if (real == DType::kFloat32) return complex ? CUDA_C_32F : CUDA_R_32F;
  return complex ? CUDA_C_64F : CUDA_R_64F;
}

}  // namespace oneflow::cuda
