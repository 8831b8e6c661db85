#pragma once

// Hopper's products, which four warps make together and which read their factors straight from
// shared memory. Each warp has 16 of the 64 rows, in the fragments of mma.cuh. They run behind the
// threads: a batch stands between begin_group_products() and end_group_products(), and must be
// awaited before its sums are read or its tiles are filled again.

#include "oneflow/kernels/cuda/device/mma.cuh"

namespace oneflow::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <class T>
inline constexpr bool kUsesWarpGroups = kIs16BitFloat<T>;
#else
template <class T>
inline constexpr bool kUsesWarpGroups = false;
#endif

using Descriptor = unsigned long long;

// For a swizzled tile (tile.cuh) whose blocks of 32 columns lie `block_bytes` apart. The fields are
// the address, that distance, the distance between groups of 8 rows, and the kind of swizzle.
OF_DEVICE Descriptor describe_tile(const char* start, int block_bytes) {
  const unsigned address = unsigned(__cvta_generic_to_shared(start)) >> 4 & 0x3fffU;
  return Descriptor(address | block_bytes >> 4 << 16) | Descriptor(512 >> 4) << 32 |
         Descriptor(2) << 62;
}

OF_DEVICE void begin_group_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

OF_DEVICE void end_group_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all batches but the last kPending.
template <int kPending>
OF_DEVICE void await_group_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use of the sums across the functions above.
template <int kCount>
OF_DEVICE void pin(Fragment (&sums)[kCount]) {
  unrolled<4 * kCount>([&](int k) { asm volatile("" : "+f"(sums[k / 4][k % 4])::"memory"); });
}

// clang-format off
#define OF_NAMES_4 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define OF_NAMES_8 OF_NAMES_4 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define OF_NAMES_32 OF_NAMES_8 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63" \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define OF_SUMS_1(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define OF_SUMS_4(n) OF_SUMS_1(n), OF_SUMS_1(n + 1), OF_SUMS_1(n + 2), OF_SUMS_1(n + 3)
#define OF_SUMS_8(n) OF_SUMS_4(n), OF_SUMS_4(n + 4)
#define OF_SUMS_32(n) OF_SUMS_8(n), OF_SUMS_8(n + 8), OF_SUMS_8(n + 16), OF_SUMS_8(n + 24)
#define OF_WGMMA_IN(type, columns, fragments, rest, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type \
               " {" OF_NAMES_##fragments "}, " rest ";" : OF_SUMS_##fragments(0) : __VA_ARGS__)
#define OF_WGMMA(columns, ...) \
  if constexpr (kColumns == columns && kSame<T, Half>) OF_WGMMA_IN("f16", columns, __VA_ARGS__); \
  if constexpr (kColumns == columns && kSame<T, BFloat16>) OF_WGMMA_IN("bf16", columns, __VA_ARGS__)
// clang-format on

// Adds one step of 64 x kColumns. A factor is transposed if the summed axis runs down its tile.
// Unless kAdds, the sums start from zero.
template <class T, int kColumns, bool kLeftTransposed, bool kRightTransposed, bool kAdds = true>
OF_DEVICE void group_multiply_add(Fragment* sums, Descriptor left, Descriptor right) {
  static_assert(kColumns == 32 || kColumns == 64 || kColumns == 256);
#define OF_FACTORS \
  "l"(left), "l"(right), "n"(int(kAdds)), "n"(int(kLeftTransposed)), "n"(int(kRightTransposed))
  OF_WGMMA(32, 4, "%16, %17, %18, 1, 1, %19, %20", OF_FACTORS);
  OF_WGMMA(64, 8, "%32, %33, %34, 1, 1, %35, %36", OF_FACTORS);
  OF_WGMMA(256, 32, "%128, %129, %130, 1, 1, %131, %132", OF_FACTORS);
#undef OF_FACTORS
}

// The same with the left factor in registers, and the right one transposed.
template <class T, int kColumns>
OF_DEVICE void group_multiply_add(Fragment* sums, const Words& left, Descriptor right) {
  static_assert(kColumns == 32 || kColumns == 64);
#define OF_FACTORS "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right)
  OF_WGMMA(32, 4, "{%16, %17, %18, %19}, %20, 1, 1, 1, 1", OF_FACTORS);
  OF_WGMMA(64, 8, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1", OF_FACTORS);
#undef OF_FACTORS
}

}  // namespace oneflow::cuda
