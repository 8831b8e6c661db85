#pragma once

// Element types, casts between them, and packs of elements that move in one instruction.

#include "oneflow/kernels/cuda/device/half.cuh"
#include "oneflow/kernels/cuda/device/launch.cuh"
#include "oneflow/kernels/pointwise_math.h"

namespace oneflow::cuda {

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <bool kFirst, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool kFirst, class A, class B>
using Choose = typename Choice<kFirst, A, B>::Type;

template <class T>
inline constexpr bool kIs16BitFloat = kSame<T, Half> || kSame<T, BFloat16>;
template <class T>
inline constexpr bool kIsFloating = kIs16BitFloat<T> || kSame<T, float> || kSame<T, double>;

// The type in which arithmetic on T is carried out.
template <class T>
using Math = Choose<kSame<T, double>, double, Choose<kIsFloating<T>, float, Long>>;

template <class To, class From>
OF_DEVICE To cast(From value) {
  if constexpr (kSame<To, From>) {
    return value;
  } else if constexpr (kIs16BitFloat<From>) {
    return cast<To>(value.widen());
  } else if constexpr (kIs16BitFloat<To>) {
    return To::from(float(value));
  } else if constexpr (kSame<To, bool>) {
    return value != From(0);
  } else if constexpr (sizeof(To) < 4) {
    // A direct conversion would saturate; this wraps around, as on the CPU.
    return To(Long(value));
  } else {
    return To(value);
  }
}

// No value of a Math type is greater than this, and none is less than lowest().
template <class T>
OF_DEVICE T highest() {
  if constexpr (kIsFloating<T>) {
    return T(__uint_as_float(0x7f800000U));
  } else {
    return 0x7fffffffffffffffLL;
  }
}

template <class T>
OF_DEVICE T lowest() {
  return -highest<T>() - T(1);
}

template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth < kPackBytes ? sizeof(T) * kWidth : kPackBytes) Pack {
  T lanes[kWidth];

  OF_DEVICE T& operator[](int lane) { return lanes[lane]; }
  OF_DEVICE const T& operator[](int lane) const { return lanes[lane]; }
};

// Packs move as whole words, which keeps the compiler from splitting an access into lanes.
template <class T, int kWidth>
using PackWords =
    Choose<(sizeof(T) * kWidth < 4), Pack<T, kWidth>, Pack<unsigned, (sizeof(T) * kWidth + 3) / 4>>;

// `offset` counts elements, and the address that it gives is aligned as the pack is.
template <class T, int kWidth>
OF_DEVICE Pack<T, kWidth> load(const void* base, Long offset) {
  const auto words =
      *reinterpret_cast<const PackWords<T, kWidth>*>(static_cast<const T*>(base) + offset);
  Pack<T, kWidth> pack;
  memcpy(&pack, &words, sizeof(pack));
  return pack;
}

template <class T, int kWidth>
OF_DEVICE void store(void* base, Long offset, const Pack<T, kWidth>& pack) {
  PackWords<T, kWidth> words;
  memcpy(&words, &pack, sizeof(pack));
  *reinterpret_cast<PackWords<T, kWidth>*>(static_cast<T*>(base) + offset) = words;
}

// One element, as the type in which arithmetic on it is carried out.
template <class T>
OF_DEVICE Math<T> read(const void* base, Long offset) {
  return cast<Math<T>>(static_cast<const T*>(base)[offset]);
}

template <class T, class From>
OF_DEVICE void write(void* base, Long offset, From value) {
  static_cast<T*>(base)[offset] = cast<T>(value);
}

// Calls body(lane) for each lane. Unrolled, so that arrays indexed by it stay in registers.
template <int kCount, class Body>
OF_DEVICE void unrolled(Body body) {
#pragma unroll
  for (int lane = 0; lane < kCount; ++lane) body(lane);
}

}  // namespace oneflow::cuda
