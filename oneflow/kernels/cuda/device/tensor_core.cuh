#pragma once

// Ampere's instructions for matrix products, and for copies that feed them.
//
// A warp multiplies a 16 x 8 matrix by an 8 x 8 one. With r = lane_row() and c = lane_column(), a
// thread holds these elements:
//
//   left    (r, c), (r + 8, c), (r, c + 4), (r + 8, c + 4)
//   right   (c, r), (c + 4, r)
//   result  (r, 2c), (r, 2c + 1), (r + 8, 2c), (r + 8, 2c + 1)

#include "oneflow/kernels/cuda/device/elements.cuh"

namespace oneflow::cuda {

OF_DEVICE int lane_row() { return threadIdx.x % kWarpSize / 4; }
OF_DEVICE int lane_column() { return threadIdx.x % 4; }

// Combines the values of the four threads that share a result's row.
template <class Combine>
OF_DEVICE float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(0xffffffffU, value, 1));
  return combine(value, __shfl_xor_sync(0xffffffffU, value, 2));
}

// Each value as the nearest TF32 number, and the rest.
template <int kCount>
struct SplitFloats {
  template <class... Floats>
  OF_DEVICE explicit SplitFloats(Floats... given) {
    const float values[kCount] = {given...};
    unrolled<kCount>([&](int i) {
      high[i] = (__float_as_uint(values[i]) + 0x1000U) & 0xffffe000U;
      low[i] = __float_as_uint(values[i] - __uint_as_float(high[i]));
    });
  }

  unsigned high[kCount];
  unsigned low[kCount];
};

OF_DEVICE void add_tf32_product(float (&sums)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

OF_DEVICE void add_product(float (&sums)[4], const SplitFloats<4>& a, const SplitFloats<2>& b) {
  add_tf32_product(sums, a.low, b.high);
  add_tf32_product(sums, a.high, b.low);
  add_tf32_product(sums, a.high, b.high);
}

// Copies one pack into shared memory in the background, or zeros unless `wanted`.
OF_DEVICE void start_copy(void* to, const void* from, bool wanted) {
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(unsigned(__cvta_generic_to_shared(to))),
      "l"(from), "r"(wanted ? kPackBytes : 0)
      : "memory");
}

// Waits for this thread's copies.
OF_DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace oneflow::cuda
