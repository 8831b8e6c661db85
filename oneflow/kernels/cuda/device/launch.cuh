#pragma once

// What the host and the kernels agree on.
//
// Note "Device headers". NVRTC compiles the files of this folder, with no header of the toolkit or
// the standard library. g++ includes them too, and sees only the part outside __CUDACC_RTC__: the
// struct that each kernel takes as its one parameter. Sizes and strides are fields of that struct,
// never template arguments, so the number of compiles is bounded. They count elements in 64 bits.

#ifdef __CUDACC_RTC__
#define OF_DEVICE __device__ __forceinline__
#define OF_KERNEL __global__ __launch_bounds__(kThreads) void
#define OF_EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
// Lets a kernel index arrays in its parameter without first copying them to local memory.
#if __CUDA_ARCH__ >= 700
#define OF_PARAMS const __grid_constant__
#else
#define OF_PARAMS const
#endif
#endif

namespace oneflow::cuda {

using Long = long long;

// A block has this many threads, along x, unless its kernel says otherwise.
inline constexpr int kThreads = 256;
inline constexpr int kWarpSize = 32;
// The widest load or store.
inline constexpr int kPackBytes = 16;

// Lets a kernel skip its writes after a failed index check: see vm::KernelContext::guard.
struct Guard {
  const unsigned long long* failed_bits;
  unsigned long long mask;

#ifdef __CUDACC_RTC__
  OF_DEVICE bool tripped() const { return mask != 0 && (*failed_bits & mask) != 0; }
#endif
};

// A positive number to divide by. Below 2^31 a division is a multiplication and a shift (Granlund
// and Montgomery, "Division by invariant integers using multiplication", 1994).
struct Divisor {
  Long value;
  unsigned multiplier;
  unsigned shift;

#ifdef __CUDACC_RTC__
  // `n` is not negative.
  OF_DEVICE Long divide(Long n) const {
    if (n >> 31 != 0) return n / value;
    return (__umulhi(unsigned(n), multiplier) + unsigned(n)) >> shift;
  }
  // Returns n % value, and leaves n / value in `n`.
  OF_DEVICE Long split(Long& n) const {
    const Long whole = n;
    n = divide(whole);
    return whole - n * value;
  }
  OF_DEVICE int split(int& n) const {
    const int whole = n;
    n = int((__umulhi(unsigned(n), multiplier) + unsigned(n)) >> shift);
    return whole - n * int(value);
  }
#else
  static Divisor of(Long value) {
    unsigned shift = 0;
    while (shift < 31 && (Long{1} << shift) < value) ++shift;
    // For a value of 2^31 or more the multiplier is 0, which makes every small quotient 0.
    const Long excess = (Long{1} << shift) - value;
    return {value, excess <= 0 ? 0U : static_cast<unsigned>((excess << 32) / value + 1), shift};
  }
#endif
};

// Maps a position in a shape to an offset in each of several operands. Axis 0 varies fastest.
template <int kOperands>
struct Layout {
  static constexpr int kMaxRank = 12;

  int rank;       // at least 1
  bool is_small;  // positions and offsets are known to fit in an int
  Divisor sizes[kMaxRank];
  Long strides[kMaxRank][kOperands];

#ifdef __CUDACC_RTC__
  // Fills in the offsets of the first kCount operands.
  template <int kCount>
  OF_DEVICE void locate(Long position, Long (&offsets)[kCount]) const {
    Long found[1][kCount];
    locate_in<Long>({position}, found);
#pragma unroll
    for (int k = 0; k < kCount; ++k) offsets[k] = found[0][k];
  }
  // For several positions at once. That takes a third of the instructions, which otherwise bound a
  // kernel that moves single elements.
  template <int kRounds, int kCount>
  OF_DEVICE void locate(const Long (&positions)[kRounds], Long (&offsets)[kRounds][kCount]) const {
    if (kRounds > 1 && is_small) return locate_in<int>(positions, offsets);
    locate_in<Long>(positions, offsets);
  }

  template <class I, int kRounds, int kCount>
  OF_DEVICE void locate_in(const Long (&positions)[kRounds],
                           Long (&offsets)[kRounds][kCount]) const {
    I rest[kRounds];
    I sums[kRounds][kCount] = {};
    OF_EACH(round, kRounds) rest[round] = I(positions[round]);
#pragma unroll 1
    for (int axis = 0; axis < rank - 1; ++axis) {
      OF_EACH(round, kRounds) {
        const I coordinate = sizes[axis].split(rest[round]);
        OF_EACH(k, kCount) sums[round][k] += coordinate * I(strides[axis][k]);
      }
    }
    OF_EACH(round, kRounds) {
      OF_EACH(k, kCount) offsets[round][k] = sums[round][k] + rest[round] * I(strides[rank - 1][k]);
    }
  }
#endif
};

#ifdef __CUDACC_RTC__
OF_DEVICE Long global_thread() { return Long(blockIdx.x) * kThreads + threadIdx.x; }

// Where a grid works on a list, the entry that this block belongs to.
OF_DEVICE int entry_of_block(const int* first_blocks, int entries) {
  int entry = 0;
  for (int past = entries; past - entry > 1;) {
    const int middle = (entry + past) / 2;
    if (first_blocks[middle] <= int(blockIdx.x)) {
      entry = middle;
    } else {
      past = middle;
    }
  }
  return entry;
}

// A thread's positions, where it takes several. Those past the end repeat the last, so that all can
// be loaded at once, with no branch in between.
template <int kRounds>
struct Rounds {
  OF_DEVICE explicit Rounds(Long count)
      : left(count - Long(blockIdx.x) * (kThreads * kRounds) - threadIdx.x) {
    OF_EACH(round, kRounds) positions[round] = count - max(left - round * kThreads, Long(1));
  }
  OF_DEVICE bool has(int round) const { return left > round * kThreads; }

  Long left;
  Long positions[kRounds];
};
#endif

}  // namespace oneflow::cuda
