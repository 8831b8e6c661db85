#pragma once

// Optimizer steps over many tensors in one launch. Each array is read once, and all but the
// gradient are written once. The addresses travel in the kernel's parameter, so nothing is copied
// to the device beforehand. A block takes one piece of one tensor.

#include "oneflow/kernels/cuda/device/launch.cuh"
#include "oneflow/kernels/cuda/device/team.cuh"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/combine.cuh"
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

// See the note on skipped steps in kernels/optimizer.h. Either may be null.
struct Skipping {
  const float* overflowed;
  const float* skipped;

#ifdef __CUDACC_RTC__
  OF_DEVICE bool skips() const { return overflowed != nullptr && *overflowed != 0; }
  OF_DEVICE float count() const { return skipped != nullptr ? *skipped : 0; }
#endif
};

struct SgdParams {
  TensorList<3> tensors;
  Skipping skipping;
  double learning_rate;
  double momentum;
  double gradient_share;  // 1 - dampening
  double weight_decay;
  float earlier_steps;
  bool nesterov;
  bool maximize;
};

struct AdamParams {
  TensorList<5> tensors;
  Skipping skipping;
  double learning_rate;
  double step;
  // These two hold if no step has been skipped.
  double step_size;
  double correction;
  double beta1;
  double first_share;  // 1 - beta1
  double beta2;
  double second_share;  // 1 - beta2
  double epsilon;
  double weight_decay;
  double shrink;
  bool maximize;
};

struct CopyManyParams {
  // Unless it has no rows, the destination is a run of such matrices, row-major, and the source has
  // them column-major.
  struct Matrix {
    Long rows;
    Long columns;
  };

  TensorList<2, 90> tensors;
  Matrix matrices[90];
  double scale;
};

struct ScaleManyParams {
  TensorList<1> tensors;
  const void* factor;
  float* overflowed;  // may be null
};

struct ClampManyParams {
  TensorList<1> tensors;
  double low;
  double high;
};

struct NormManyParams {
  TensorList<1> tensors;
  void* terms;  // one for each piece, in the type of the arithmetic
  void* norms;
  double order;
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
  return entry_of_block(list.first_blocks, list.count);
}

// Calls update(values, whether the last array is there) for each element of the block's piece.
template <class T, int kArrays, int kCapacity, class Update>
OF_DEVICE void update_piece(const TensorList<kArrays, kCapacity>& list, Update update) {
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
  if (p.skipping.skips()) return;
  const A share = p.skipping.count() == p.earlier_steps ? A(1) : A(p.gradient_share);
  const A decay = p.weight_decay;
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

// The writes are coalesced and the reads are not. A weight's matrices are small, so the cache
// merges them. A thread has all its reads in flight at once, and finds each from the one before by
// adding with carries, because divisions would take longer than the memory does.
template <class T>
OF_DEVICE void transpose_piece(const CopyManyParams& p, int tensor) {
  constexpr int kSteps = kPieceElements / kThreads;
  if (p.tensors.guard.tripped()) return;
  const Long rows = p.matrices[tensor].rows, columns = p.matrices[tensor].columns;
  const Long area = rows * columns, size = p.tensors.sizes[tensor];
  const Long first =
      Long(int(blockIdx.x) - p.tensors.first_blocks[tensor]) * kPieceElements + threadIdx.x;
  const Long row_step = kThreads % area / columns, column_step = kThreads % columns;
  const Long step = kThreads / area * area + column_step * rows + row_step;
  Long row = first % area / columns, column = first % columns;
  Long from = first / area * area + column * rows + row;

  Math<T> values[kSteps] = {};
  unrolled<kSteps>([&](int k) {
    if (first + k * kThreads < size) values[k] = read<T>(p.tensors.arrays[tensor][1], from);
    from += step;
    row += row_step;
    column += column_step;
    if (column >= columns) {
      column -= columns;
      ++row;
      from += 1 - area;
    }
    if (row >= rows) {
      row -= rows;
      from += area - rows;
    }
  });
  const Math<T> scale = p.scale;
  unrolled<kSteps>([&](int k) {
    const Long to = first + k * kThreads;
    if (to < size) write<T>(p.tensors.arrays[tensor][0], to, scale * values[k]);
  });
}

// An absent source reads as zeros.
template <class T>
OF_KERNEL copy_many(OF_PARAMS CopyManyParams p) {
  using A = Math<T>;
  const int tensor = tensor_of_block(p.tensors);
  if (p.matrices[tensor].rows != 0) return transpose_piece<T>(p, tensor);
  const A scale = p.scale;
  update_piece<T>(p.tensors, [&](A* values, bool) { values[0] = scale * values[1]; });
}

// Clipping mostly scales by 1, and then moves no memory. Threads that race to set the flag all
// write the same value.
template <class T>
OF_KERNEL scale_many(OF_PARAMS ScaleManyParams p) {
  using A = Math<T>;
  const A factor = read<A>(p.factor, 0);
  if (factor == A(1) && p.overflowed == nullptr) return;
  bool finite = true;
  update_piece<T>(p.tensors, [&](A* values, bool) {
    finite &= math::is_finite(values[0]);
    values[0] *= factor;
  });
  if (!finite && p.overflowed != nullptr) *p.overflowed = 1;
}

template <class T>
OF_KERNEL clamp_many(OF_PARAMS ClampManyParams p) {
  using A = Math<T>;
  const A low = p.low, high = p.high;
  update_piece<T>(p.tensors, [&](A* values, bool) {
    values[0] = math::smaller(math::larger(values[0], low), high);
  });
}

// A norm takes two launches and no atomics, so its bits never vary. This one folds each piece into
// a term.
template <class T, int kOp>
OF_KERNEL norm_pieces(OF_PARAMS NormManyParams p) {
  using A = Math<T>;
  constexpr int kWidth = kPackBytes / sizeof(T);
  const int tensor = tensor_of_block(p.tensors);
  const void* array = p.tensors.arrays[tensor][0];
  const Long begin = Long(int(blockIdx.x) - p.tensors.first_blocks[tensor]) * kPieceElements;
  const int count = int(min(p.tensors.sizes[tensor] - begin, Long(kPieceElements)));
  const A order = p.order;
  const Combine<kOp, A> combine;
  A total = combine.identity();

  // Whole pieces of the usual norms have all their loads in flight at once.
  if (count == kPieceElements && (kOp != kSum || order == A(2)) &&
      reinterpret_cast<unsigned long long>(array) % kPackBytes == 0) {
    constexpr int kPacks = kPieceElements / (kThreads * kWidth);
    Pack<T, kWidth> packs[kPacks];
    unrolled<kPacks>([&](int k) {
      packs[k] = load<T, kWidth>(array, begin + (k * kThreads + int(threadIdx.x)) * kWidth);
    });
    unrolled<kPacks * kWidth>([&](int i) {
      const A x = cast<A>(packs[i / kWidth][i % kWidth]);
      total = combine(total, kOp == kSum ? x * x : fabs(x));
    });
  } else {
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += kThreads) {
      A term = fabs(read<T>(array, begin + i));
      if (kOp == kSum && order != A(1))
        term = order == A(2) ? term * term : order == A(0) ? A(term != A(0)) : pow(term, order);
      total = combine(total, term);
    }
  }
  total = Team{kThreads, 1}.reduce(total, combine);
  if (threadIdx.x == 0) write<A>(p.terms, blockIdx.x, total);
}

// A block folds one tensor's terms.
template <class T, int kOp>
OF_KERNEL norm_totals(OF_PARAMS NormManyParams p) {
  using A = Math<T>;
  const Long first = p.tensors.first_blocks[blockIdx.x];
  const Long count = (p.tensors.sizes[blockIdx.x] + kPieceElements - 1) / kPieceElements;
  const Combine<kOp, A> combine;
  A total = combine.identity();
#pragma unroll 4
  for (Long i = threadIdx.x; i < count; i += kThreads)
    total = combine(total, read<A>(p.terms, first + i));
  total = Team{kThreads, 1}.reduce(total, combine);
  if (threadIdx.x != 0) return;
  if (kOp == kSum && p.order != 0 && p.order != 1)
    total = p.order == 2 ? sqrt(total) : pow(total, A(1 / p.order));
  write<T>(p.norms, blockIdx.x, total);
}

template <class T>
OF_KERNEL adam(OF_PARAMS AdamParams p) {
  using A = Math<T>;
  if (p.skipping.skips()) return;
  A step_size = p.step_size, correction = p.correction;
  if (const float skipped = p.skipping.count(); skipped != 0) {
    // Powers in double precision are slow, so two threads work them out for the block.
    __shared__ double biases[2];
    if (threadIdx.x < 2) {
      const double bias = 1 - pow(threadIdx.x == 0 ? p.beta1 : p.beta2, p.step - double(skipped));
      biases[threadIdx.x] = threadIdx.x == 0 ? p.learning_rate / bias : sqrt(bias);
    }
    __syncthreads();
    step_size = biases[0];
    correction = biases[1];
  }
  const A epsilon = p.epsilon;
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
