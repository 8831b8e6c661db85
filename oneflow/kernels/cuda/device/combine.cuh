#pragma once

#include "oneflow/kernels/cuda/device/elements.cuh"

namespace oneflow::cuda {

// The values of kernels::ReduceOp.
enum : int { kSum, kProd, kMax, kMin, kLogSumExp, kSumSquares };

template <int kOp, class T>
struct Combine {
  static OF_DEVICE T identity() {
    if (kOp == kSum) return T(0);
    if (kOp == kProd) return T(1);
    return kOp == kMin ? highest<T>() : lowest<T>();
  }
  OF_DEVICE T operator()(T a, T b) const {
    if (kOp == kSum) return a + b;
    if (kOp == kProd) return a * b;
    return kOp == kMax ? math::larger(a, b) : math::smaller(a, b);
  }
};

}  // namespace oneflow::cuda
