#pragma once

// Products of tiles in shared memory on the tensor cores, from compute capability 8.0 on.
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

OF_DEVICE char* dynamic_shared() {
  extern __shared__ __align__(16) char bytes[];
  return bytes;
}

// Starts a copy of 16 bytes, or of zeros. They are there after await_copies() and a barrier.
OF_DEVICE void start_copy(char* to, const void* from, bool valid) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(valid ? 16 : 0)
               : "memory");
#endif
}

OF_DEVICE void end_batch_of_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all the thread's batches but the last kPending.
template <int kPending>
OF_DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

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
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, Half>) OF_MMA("m16n8k16", "f16");
  if constexpr (kSame<T, BFloat16>) OF_MMA("m16n8k16", "bf16");
  if constexpr (kSame<T, float>) OF_MMA("m16n8k8", "tf32");
#endif
}

OF_DEVICE unsigned leading_bits(unsigned word) { return (word + 0x1000U) & 0xffffe000U; }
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
  unsigned word = 0;
#if __CUDA_ARCH__ >= 800
  if constexpr (kSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  }
#endif
  return word;
}

// The padding puts the 8 rows of a matrix in different banks.
template <class T, int kColumns>
inline constexpr int kPitchOf = kColumns * sizeof(T) + 16;

// sums += left @ right.mT, for 16 and kRows rows of kSize elements.
template <class T, int kSize, int kRows>
OF_DEVICE void add_row_products(Fragment (&sums)[kRows / 8], const char* left, const char* right) {
  constexpr int kPitch = kPitchOf<T, kSize>;
  unrolled<kSize * sizeof(T) / 32>([&](int step) {
    Words a;
    read_left<kPitch, true>(a, left + step * 32);
    unrolled<kRows / 16>([&](int n) {
      Words b;
      read_right<kPitch, true>(b, right + n * 16 * kPitch + step * 32);
      multiply_add<T>(sums[2 * n], a, b[0], b[1]);
      multiply_add<T>(sums[2 * n + 1], a, b[2], b[3]);
    });
  });
}

// sums += weights @ rows, for kRows rows of kSize elements. The weights are an earlier product's
// result, still in the threads' registers.
template <class T, int kSize, int kRows>
OF_DEVICE void add_weighted_rows(Fragment (&sums)[kSize / 8], const Fragment (&weights)[kRows / 8],
                                 const char* rows) {
  constexpr int kPitch = kPitchOf<T, kSize>;
  if constexpr (kSame<T, float>) {
    // A sum may take its terms in any order, so each thread takes those whose weights it has.
    const char* own = rows + fragment_column() * kPitch + fragment_row() * sizeof(T);
    unrolled<kSize / 8>([&](int n) {
      // The tensor cores round towards zero, which would add up over a long sum.
      Fragment part = {};
      unrolled<kRows / 8>([&](int step) {
        const Fragment& w = weights[step];
        const Words a = {__float_as_uint(w[0]), __float_as_uint(w[2]), __float_as_uint(w[1]),
                         __float_as_uint(w[3])};
        const auto* b = reinterpret_cast<const unsigned*>(own + step * 8 * kPitch) + n * 8;
        multiply_add<T>(part, a, b[0], b[kPitch / sizeof(T)]);
      });
      unrolled<4>([&](int i) { sums[n][i] += part[i]; });
    });
  } else {
    unrolled<kRows / 16>([&](int step) {
      Words a;
      unrolled<4>([&](int i) {
        const Fragment& w = weights[2 * step + i / 2];
        a[i] = pair_of<T>(w[i % 2 * 2], w[i % 2 * 2 + 1]);
      });
      unrolled<kSize / 16>([&](int n) {
        Words b;
        read_right<kPitch, false>(b, rows + step * 16 * kPitch + n * 32);
        multiply_add<T>(sums[2 * n], a, b[0], b[1]);
        multiply_add<T>(sums[2 * n + 1], a, b[2], b[3]);
      });
    });
  }
}

}  // namespace oneflow::cuda
