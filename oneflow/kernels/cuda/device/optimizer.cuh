#pragma once

// Optimizer steps over many tensors in one launch. Each array is read once, and all but the
// gradient are written once. The addresses travel in the kernel's parameter, so nothing is copied
// to the device beforehand. A block takes one piece of one tensor.

#include "oneflow/kernels/cuda/device/launch.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#endif

namespace oneflow::cuda {

inline constexpr int kPieceElements = 4096;

// Each tensor has kArrays flat arrays: the parameter, its gradient, then state, which may be null.
// A kernel's parameters may take 4 KB; the default capacity leaves room for the step's scalars.
template <int kArrayCount,
          int kTensorCount = 3900 / (kArrayCount * sizeof(void*) + sizeof(Long) + sizeof(int))>
struct TensorList {
  static constexpr int kArrays = kArrayCount;
  static constexpr int kCapacity = kTensorCount;

  void* arrays[kCapacity][kArrays];
  Long sizes[kCapacity];
  int first_blocks[kCapacity];
  int count;
  Guard guard;
};

struct SgdParams {
  TensorList<3> tensors;
  double learning_rate;
  double momentum;
  double gradient_share;  // 1 - dampening
  double weight_decay;
  bool nesterov;
  bool maximize;
};

struct AdamParams {
  TensorList<5> tensors;
  double step_size;
  double first_share;  // 1 - beta1
  double beta2;
  double second_share;  // 1 - beta2
  double correction;
  double epsilon;
  double weight_decay;
  double shrink;
  bool maximize;
};

struct CopyManyParams {
  TensorList<2> tensors;
  double scale;
};

// Each destination is a run of row-major matrices, and its source has them column-major.
struct TransposeManyParams {
  TensorList<2, 64> tensors;
  Long rows[64];
  Long columns[64];
};

#ifdef __CUDACC_RTC__

template <class T, int kWidth, int kArrays, class Update>
OF_DEVICE void update_pack(void* const (&arrays)[kArrays], Long offset, Update update) {
  constexpr int kGradient = 1;
  Pack<T, kWidth> packs[kArrays] = {};
  unrolled<kArrays>([&](int k) {
    if (arrays[k] != nullptr) packs[k] = load<T, kWidth>(arrays[k], offset);
  });
  unrolled<kWidth>([&](int lane) {
    Math<T> values[kArrays];
    unrolled<kArrays>([&](int k) { values[k] = cast<Math<T>>(packs[k][lane]); });
    update(values, arrays[kArrays - 1] != nullptr);
    unrolled<kArrays>([&](int k) { packs[k][lane] = cast<T>(values[k]); });
  });
  unrolled<kArrays>([&](int k) {
    if (k != kGradient && arrays[k] != nullptr) store(arrays[k], offset, packs[k]);
  });
}

template <class List>
OF_DEVICE int tensor_of_block(const List& list) {
  int tensor = 0;
  for (int past = list.count; past - tensor > 1;) {
    const int middle = (tensor + past) / 2;
    if (list.first_blocks[middle] <= int(blockIdx.x)) {
      tensor = middle;
    } else {
      past = middle;
    }
  }
  return tensor;
}

// Calls update(values, whether the last array is there) for each element of the block's piece.
template <class T, int kArrays, class Update>
OF_DEVICE void update_piece(const TensorList<kArrays>& list, Update update) {
  constexpr int kWidth = kPackBytes / sizeof(T);
  if (list.guard.tripped()) return;
  const int tensor = tensor_of_block(list);
  void* arrays[kArrays];
  unsigned long long address_bits = 0;
  unrolled<kArrays>([&](int k) {
    arrays[k] = list.arrays[tensor][k];
    address_bits |= reinterpret_cast<unsigned long long>(arrays[k]);
  });

  const Long begin = Long(int(blockIdx.x) - list.first_blocks[tensor]) * kPieceElements;
  const int count = int(min(list.sizes[tensor] - begin, Long(kPieceElements)));
  const int packed = address_bits % kPackBytes == 0 ? count / kWidth * kWidth : 0;
#pragma unroll 1
  for (int i = threadIdx.x * kWidth; i < packed; i += kThreads * kWidth) {
    update_pack<T, kWidth>(arrays, begin + i, update);
  }
#pragma unroll 1
  for (int i = packed + threadIdx.x; i < count; i += kThreads) {
    update_pack<T, 1>(arrays, begin + i, update);
  }
}

// A decay of 0 adds nothing, even to the gradient of an infinite parameter.
template <class A>
OF_DEVICE A descent_gradient(A gradient, A parameter, A weight_decay, bool maximize) {
  const A g = maximize ? -gradient : gradient;
  return weight_decay != A(0) ? fma(weight_decay, parameter, g) : g;
}

template <class T>
OF_KERNEL sgd(OF_PARAMS SgdParams p) {
  using A = Math<T>;
  const A rate = p.learning_rate, momentum = p.momentum;
  const A share = p.gradient_share, decay = p.weight_decay;
  update_piece<T>(p.tensors, [&](A* values, bool has_buffer) {
    A& parameter = values[0];
    A& buffer = values[2];
    A g = descent_gradient(values[1], parameter, decay, p.maximize);
    if (has_buffer) {
      buffer = fma(share, g, momentum * buffer);
      g = p.nesterov ? fma(momentum, buffer, g) : buffer;
    }
    parameter = fma(-rate, g, parameter);
  });
}

// An absent source reads as zeros.
template <class T>
OF_KERNEL copy_many(OF_PARAMS CopyManyParams p) {
  using A = Math<T>;
  const A scale = p.scale;
  update_piece<T>(p.tensors, [&](A* values, bool) { values[0] = scale * values[1]; });
}

// The writes are coalesced and the reads are not. A weight's matrices are small, so the cache
// merges them.
template <class T>
OF_KERNEL transpose_many(OF_PARAMS TransposeManyParams p) {
  const int tensor = tensor_of_block(p.tensors);
  const Long rows = p.rows[tensor], columns = p.columns[tensor];
  const Long begin = Long(int(blockIdx.x) - p.tensors.first_blocks[tensor]) * kPieceElements;
  const Long end = min(p.tensors.sizes[tensor], begin + kPieceElements);
#pragma unroll 4
  for (Long i = begin + threadIdx.x; i < end; i += kThreads) {
    const Long within = i % (rows * columns);
    const Long from = i - within + within % columns * rows + within / columns;
    write<T>(p.tensors.arrays[tensor][0], i, read<T>(p.tensors.arrays[tensor][1], from));
  }
}

template <class T>
OF_KERNEL adam(OF_PARAMS AdamParams p) {
  using A = Math<T>;
  const A step_size = p.step_size, correction = p.correction, epsilon = p.epsilon;
  const A first_share = p.first_share, beta2 = p.beta2, second_share = p.second_share;
  const A decay = p.weight_decay, shrink = p.shrink;
  update_piece<T>(p.tensors, [&](A* values, bool has_maximum) {
    A& parameter = values[0];
    A& first = values[2];
    A& second = values[3];
    A& maximum = values[4];
    const A g = descent_gradient(values[1], parameter, decay, p.maximize);
    first = fma(first_share, g - first, first);
    second = fma(second_share * g, g, beta2 * second);
    maximum = has_maximum ? math::larger(maximum, second) : second;
    parameter = fma(-step_size, first / (sqrt(maximum) / correction + epsilon), parameter * shrink);
  });
}

#endif

}  // namespace oneflow::cuda
