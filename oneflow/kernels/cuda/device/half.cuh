#pragma once

// The two 16-bit floating-point formats, as storage. Narrowing rounds to nearest even.

#include "oneflow/kernels/cuda/device/launch.cuh"

namespace oneflow::cuda {

struct Half {
  unsigned short bits;

  static OF_DEVICE Half from(float value) {
    Half result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
  }
  OF_DEVICE float widen() const {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
    return result;
  }
};

struct BFloat16 {
  unsigned short bits;

  static OF_DEVICE BFloat16 from(float value) {
    BFloat16 result;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
#else
    const unsigned word = __float_as_uint(value);
    result.bits = value != value ? 0x7fffU : (word + 0x7fffU + (word >> 16 & 1U)) >> 16;
#endif
    return result;
  }
  OF_DEVICE float widen() const { return __uint_as_float(unsigned(bits) << 16); }
};

}  // namespace oneflow::cuda
