#pragma once

// Tiles of matrices in shared memory, how they get there, and the two products that attention is
// made of. Four warps share a product: each has 16 of its 64 rows.

#include "oneflow/kernels/cuda/device/wgmma.cuh"

namespace oneflow::cuda {

OF_DEVICE char* dynamic_shared() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}

// Starts a copy of 16 bytes, or of zeros, for which `from` may be any address. They are there after
// await_copies() and a barrier.
OF_DEVICE void start_copy(void* to, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(unsigned(__cvta_generic_to_shared(to))), "l"(from), "r"(valid ? 16 : 0)
               : "memory");
}

OF_DEVICE void end_batch_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all the thread's batches but the last kPending.
template <class T, int kPending>
OF_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
  if constexpr (kUsesWarpGroups<T>) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// The tensor cores read 16 bytes of 8 rows at once, which must lie in different banks. For a warp's
// products, each row is padded. For a group's, the columns are cut into blocks of 64 bytes, and the
// four packs of a row change places by the row's number.
template <class T, int kRows, int kColumns>
struct Tile {
  static constexpr bool kSwizzled = kUsesWarpGroups<T>;
  static constexpr int kPitch = kSwizzled ? 64 : kColumns * sizeof(T) + 16;
  static constexpr int kBytes = kRows * (kSwizzled ? kColumns * sizeof(T) : kPitch);

  char* data;

  OF_DEVICE char* end() const { return data + kBytes; }
  OF_DEVICE char* at(unsigned row, unsigned column) const {
    const unsigned byte = column * sizeof(T);
    return data + row * kPitch +
           (kSwizzled ? byte / 64 * kRows * 64 + (byte % 64 ^ row / 2 % 4 * 16) : byte);
  }
  // The row is a multiple of 8, and the column of 16.
  OF_DEVICE Descriptor from(int row, int column) const {
    return describe_tile(data, kRows * 64) + (at(row, column) - data) / 16;
  }

  // Calls visit(row), which gives a function to call with the column and the address of each of the
  // thread's packs in that row. Neighbours share a row, so each finds the address of only a few.
  template <int kBlockThreads, class Visit>
  OF_DEVICE void for_each_pack(Visit visit) const {
    constexpr unsigned kWidth = kPackBytes / sizeof(T);
    constexpr unsigned kSharing = kBlockThreads > 4 * kRows ? kBlockThreads / kRows : 4;
    unrolled<kRows * kSharing / kBlockThreads>([&](int round) {
      const unsigned row = threadIdx.x / kSharing;
      const unsigned column = threadIdx.x % kSharing * kWidth;
      const auto visit_pack = visit(row + round * (kBlockThreads / kSharing));
      unrolled<kColumns / kWidth / kSharing>([&](int k) {
        const int step = k * kSharing * kWidth;
        visit_pack(column + step,
                   at(row, column) + (at(round * (kBlockThreads / kSharing), step) - data));
      });
    });
  }
};

// The products below may run behind the threads, until this.
template <class T, class... Sums>
OF_DEVICE void await_products(Sums&... sums) {
  if constexpr (kUsesWarpGroups<T>) {
    await_group_products<0>();
    (pin(sums), ...);
  }
}

// sums = left @ right.mT
template <class T, int kSize, int kRows>
OF_DEVICE void multiply_rows(Fragment (&sums)[kRows / 8], Tile<T, 64, kSize> left,
                             Tile<T, kRows, kSize> right) {
  constexpr int kStep = 32 / sizeof(T);
  if constexpr (kUsesWarpGroups<T>) {
    begin_group_products();
    group_multiply_add<T, kRows, false, false, false>(sums, left.from(0, 0), right.from(0, 0));
    unrolled<kSize / kStep - 1>([&](int step) {
      const int term = (step + 1) * kStep;
      group_multiply_add<T, kRows, false, false>(sums, left.from(0, term), right.from(0, term));
    });
    end_group_products();
  } else {
    unrolled<kRows / 2>([&](int k) { sums[k / 4][k % 4] = 0; });
    unrolled<kSize / kStep>([&](int step) {
      Words a;
      read_left<decltype(left)::kPitch, true>(a, left.at(warp_index() * 16, step * kStep));
      unrolled<kRows / 16>([&](int n) {
        Words b;
        read_right<decltype(right)::kPitch, true>(b, right.at(n * 16, step * kStep));
        multiply_add<T>(sums[2 * n], a, b[0], b[1]);
        multiply_add<T>(sums[2 * n + 1], a, b[2], b[3]);
      });
    });
  }
}

// sums += weights @ rows. The weights are an earlier product's result, still in registers.
template <int kSize, int kRows>
OF_DEVICE void add_weighted_rows(Fragment (&sums)[kSize / 8], const Fragment (&weights)[kRows / 8],
                                 Tile<float, kRows, kSize> rows) {
  unrolled<kSize / 8>([&](int n) {
    // The tensor cores round towards zero, which would add up over a long sum.
    Fragment part = {};
    // A sum may take its terms in any order, so each thread takes those whose weights it has.
    unrolled<kRows / 8>([&](int step) {
      const Fragment& w = weights[step];
      const Words a = {__float_as_uint(w[0]), __float_as_uint(w[2]), __float_as_uint(w[1]),
                       __float_as_uint(w[3])};
      const auto b = [&](int k) {
        const char* own = rows.at(fragment_column(), fragment_row());
        return *reinterpret_cast<const unsigned*>(own + (rows.at(step * 8 + k, n * 8) - rows.data));
      };
      multiply_add<float>(part, a, b(0), b(1));
    });
    unrolled<4>([&](int i) { sums[n][i] += part[i]; });
  });
}

template <class T, int kSize, int kRows>
OF_DEVICE void add_weighted_rows(Fragment (&sums)[kSize / 8], const Fragment (&weights)[kRows / 8],
                                 Tile<T, kRows, kSize> rows) {
  Words a[kRows / 16];
  unrolled<kRows / 4>([&](int k) {
    a[k / 4][k % 4] = pair_of<T>(weights[k / 2][k % 2 * 2], weights[k / 2][k % 2 * 2 + 1]);
    if constexpr (kUsesWarpGroups<T>) asm volatile("" : "+r"(a[k / 4][k % 4])::"memory");
  });
  if constexpr (kUsesWarpGroups<T>) {
    constexpr int kWidth = kSize % 64 == 0 ? 64 : 32;
    pin(sums);
    begin_group_products();
    unrolled<kRows / 16>([&](int step) {
      unrolled<kSize / kWidth>([&](int n) {
        group_multiply_add<T, kWidth>(sums + n * kWidth / 8, a[step],
                                      rows.from(step * 16, n * kWidth));
      });
    });
    end_group_products();
  } else {
    unrolled<kRows / 16>([&](int step) {
      unrolled<kSize / 16>([&](int n) {
        Words b;
        read_right<decltype(rows)::kPitch, false>(b, rows.at(step * 16, n * 16));
        multiply_add<T>(sums[2 * n], a[step], b[0], b[1]);
        multiply_add<T>(sums[2 * n + 1], a[step], b[2], b[3]);
      });
    });
  }
}

}  // namespace oneflow::cuda
