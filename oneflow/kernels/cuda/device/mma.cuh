#pragma once

// A warp's products on the tensor cores, from compute capability 8.0 on.
//
// A warp multiplies 16 rows at a time. Of each 16 x 8 piece of the result, a thread holds a
// Fragment: two neighbouring columns from fragment_column(), in the rows fragment_row() and 8
// below. A step along the summed axis takes 32 bytes of each row: 16 halves, or 8 floats.
//
// The tensor cores read only 11 bits of a float. So each is split into those bits and the rest, and
// three products give all but the last two bits of the float32 one.

#include "oneflow/kernels/cuda/device/elements.cuh"

namespace oneflow::cuda {

using Fragment = float[4];
// Four 8 x 8 matrices of halves, or 8 x 4 of floats, one word of each.
using Words = unsigned[4];

OF_DEVICE int lane_index() { return threadIdx.x % kWarpSize; }
OF_DEVICE int warp_index() { return threadIdx.x / kWarpSize; }
OF_DEVICE int fragment_row() { return lane_index() / 4; }
OF_DEVICE int fragment_column() { return lane_index() % 4 * 2; }

// Reads 16 rows of 32 bytes, which lie kPitch apart, as four matrices of 8 rows. They are taken
// down the rows first if kDownFirst, and otherwise across.
template <int kPitch, bool kDownFirst, bool kTransposed>
OF_DEVICE void read_matrices(Words& words, const char* corner) {
  const int lane = lane_index();
  const int row = kDownFirst ? lane % 16 : lane % 8 + lane / 16 * 8;
  const int half = kDownFirst ? lane / 16 : lane / 8 % 2;
  const auto address = unsigned(__cvta_generic_to_shared(corner + row * kPitch + half * 16));
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(address)
                 : "memory");
  }
}

// One step of the left factor's 16 rows. kSummedAlongRows says how the tile is stored: with the
// summed axis along its rows, or (for halves only) down its columns.
template <int kPitch, bool kSummedAlongRows>
OF_DEVICE void read_left(Words& words, const char* corner) {
  read_matrices<kPitch, kSummedAlongRows, !kSummedAlongRows>(words, corner);
}

// One step of 16 columns of the right factor: two words for each 8.
template <int kPitch, bool kSummedAlongRows>
OF_DEVICE void read_right(Words& words, const char* corner) {
  read_matrices<kPitch, !kSummedAlongRows, !kSummedAlongRows>(words, corner);
}

#define OF_MMA(shape, type)                                                  \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right0), "r"(right1))

template <class T>
OF_DEVICE void multiply_words(Fragment& sum, const Words& left, unsigned right0, unsigned right1) {
  if constexpr (kSame<T, Half>) OF_MMA("m16n8k16", "f16");
  if constexpr (kSame<T, BFloat16>) OF_MMA("m16n8k16", "bf16");
  if constexpr (kSame<T, float>) OF_MMA("m16n8k8", "tf32");
}

// Rounds to nearest, except where that could reach infinity.
OF_DEVICE unsigned leading_bits(unsigned word) {
  return (fabsf(__uint_as_float(word)) < 3e38F ? word + 0x1000U : word) & 0xffffe000U;
}
OF_DEVICE unsigned trailing_bits(unsigned word) {
  return __float_as_uint(__uint_as_float(word) - __uint_as_float(leading_bits(word)));
}

// Adds one step of a 16 x 8 product to `sum`.
template <class T>
OF_DEVICE void multiply_add(Fragment& sum, const Words& left, unsigned right0, unsigned right1) {
  if constexpr (kSame<T, float>) {
    Words leading;
    Words trailing;
    unrolled<4>([&](int i) {
      leading[i] = leading_bits(left[i]);
      trailing[i] = trailing_bits(left[i]);
    });
    multiply_words<T>(sum, trailing, leading_bits(right0), leading_bits(right1));
    multiply_words<T>(sum, leading, trailing_bits(right0), trailing_bits(right1));
    multiply_words<T>(sum, leading, leading_bits(right0), leading_bits(right1));
  } else {
    multiply_words<T>(sum, left, right0, right1);
  }
}

// Two halves in a word, the first at the lower address.
template <class T>
OF_DEVICE unsigned pair_of(float first, float second) {
  unsigned word;
  if constexpr (kSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  }
  return word;
}

}  // namespace oneflow::cuda
