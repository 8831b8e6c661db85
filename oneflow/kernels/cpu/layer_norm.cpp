// A row stays in cache between the passes over it. Its sums are taken in double.

#include "oneflow/kernels/layer_norm.h"

#include <algorithm>
#include <cmath>

#include "oneflow/kernels/cpu/copy.h"
#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/rows.h"

namespace oneflow::kernels::cpu {
namespace {

template <class Term>
OF_INLINE double average(int64_t length, const Term& term) {
  return fold<ReduceOp::kSum, double>(length, term) / static_cast<double>(length);
}

// A weight or a bias as an array, which holds `otherwise` if there is none.
template <class T>
const T* parameter(vm::KernelContext& ctx, const vm::Operand& operand, int64_t length,
                   T otherwise) {
  if (operand.present()) return Staged::input(ctx, operand).as<T>();
  T* values = scratch_array<T>(ctx, length);
  std::fill_n(values, length, otherwise);
  return values;
}

template <class T>
struct Norm {
  int64_t length;
  bool centers;
  const T* weight;
};

template <class T>
struct Moments {
  T mean;
  T scale;
};

template <class T>
OF_VECTORISED Moments<T> normalize_row(Norm<T> norm, T* out, const T* in, const T* bias,
                                       double epsilon) {
  const auto value = [&](int64_t i) { return in[i]; };
  const T mean = norm.centers ? static_cast<T>(average(norm.length, value)) : 0;
  const double variance =
      average(norm.length, [&](int64_t i) { return (in[i] - mean) * (in[i] - mean); });
  const auto scale = static_cast<T>(1 / std::sqrt(variance + epsilon));
#pragma omp simd
  for (int64_t i = 0; i < norm.length; ++i)
    out[i] = (in[i] - mean) * scale * norm.weight[i] + bias[i];
  return {mean, scale};
}

template <class T>
OF_VECTORISED void input_grad_of_row(Norm<T> norm, T* out, const T* grad, const T* in,
                                     Moments<T> row) {
  const auto weighted = [&](int64_t i) { return grad[i] * norm.weight[i]; };
  const auto normal = [&](int64_t i) { return (in[i] - row.mean) * row.scale; };
  const T shift = norm.centers ? static_cast<T>(average(norm.length, weighted)) : 0;
  const auto slope =
      static_cast<T>(average(norm.length, [&](int64_t i) { return weighted(i) * normal(i); }));
#pragma omp simd
  for (int64_t i = 0; i < norm.length; ++i)
    out[i] = (weighted(i) - shift - normal(i) * slope) * row.scale;
}

// `sums` is the weight's gradient, and then the bias's.
template <class T>
OF_VECTORISED void add_parameter_grads(int64_t length, double* sums, const T* grad, const T* in,
                                       Moments<T> row) {
#pragma omp simd
  for (int64_t i = 0; i < length; ++i) {
    sums[i] += grad[i] * ((in[i] - row.mean) * row.scale);
    sums[length + i] += grad[i];
  }
}

template <class T>
void forward(vm::KernelContext& ctx) {
  using O = LayerNormOperand;
  const auto operands = ctx.operands;
  OF_ASSERT(!operands[O::kAddend].present());
  const int64_t rows = operands[O::kInput].shape[0];
  const int64_t length = operands[O::kInput].shape[1];
  const Rows<T> input(ctx, operands[O::kInput], rows);
  const Rows<T> output(ctx, operands[O::kOutput], rows);
  const Norm<T> norm{length, operands[O::kMeans].present(),
                     parameter<T>(ctx, operands[O::kWeight], length, 1)};
  const T* bias = parameter<T>(ctx, operands[O::kBias], length, 0);
  const double epsilon = ctx.attrs<LayerNormAttrs>().epsilon;
  parallel_for(rows, rows * length, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const Moments<T> found =
          normalize_row(norm, output.place(row), input.read(row), bias, epsilon);
      output.commit(row);
      if (norm.centers) operands[O::kMeans].as<T>()[row] = found.mean;
      operands[O::kScales].as<T>()[row] = found.scale;
    }
  });
}

template <class T>
void backward(vm::KernelContext& ctx) {
  using O = LayerNormGradOperand;
  const auto operands = ctx.operands;
  OF_ASSERT(!operands[O::kAddend].present() && !operands[O::kCopy].present());
  const int64_t rows = operands[O::kInput].shape[0];
  const int64_t length = operands[O::kInput].shape[1];
  const int64_t parts = reduction_parts(1, rows, rows * length);
  const Rows<T> input(ctx, operands[O::kInput], parts);
  const Rows<T> output_grad(ctx, operands[O::kOutputGrad], parts);
  const Rows<T> input_grad(ctx, operands[O::kInputGrad], parts);
  const Norm<T> norm{length, operands[O::kMeans].present(),
                     parameter<T>(ctx, operands[O::kWeight], length, 1)};
  const bool adds_up = operands[O::kWeightGrad].present() || operands[O::kBiasGrad].present();
  const int64_t stride = 2 * length;
  double* sums = adds_up ? scratch_array<double>(ctx, parts * stride) : nullptr;

  parallel_for(parts, rows * length, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      if (adds_up) std::fill_n(sums + part * stride, stride, 0);
      const int64_t last = part_begin(rows, parts, part + 1);
      for (int64_t row = part_begin(rows, parts, part); row < last; ++row) {
        const T* in = input.read(row);
        const T* grad = output_grad.read(row);
        const Moments<T> moments{norm.centers ? operands[O::kMeans].as<T>()[row] : 0,
                                 operands[O::kScales].as<T>()[row]};
        if (adds_up) add_parameter_grads(length, sums + part * stride, grad, in, moments);
        if (!operands[O::kInputGrad].present()) continue;
        input_grad_of_row(norm, input_grad.place(row), grad, in, moments);
        input_grad.commit(row);
      }
    }
  });
  if (!adds_up) return;
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < stride; ++i) sums[i] += sums[part * stride + i];
  }
  for (const int which : {0, 1}) {
    const vm::Operand& grad = operands[O::kWeightGrad + which];
    if (grad.present())
      convert(grad.data, grad.dtype, sums + which * length, DType::kFloat64, length);
  }
}

void layer_norm(vm::KernelContext& ctx) {
  visit_float_type(ctx.operands[LayerNormOperand::kInput].dtype,
                   [&]<class T>(T) { forward<T>(ctx); });
}

void layer_norm_grad(vm::KernelContext& ctx) {
  visit_float_type(ctx.operands[LayerNormGradOperand::kInput].dtype,
                   [&]<class T>(T) { backward<T>(ctx); });
}

const vm::KernelRegistration kForward{DeviceType::kCpu, kLayerNorm, layer_norm};
const vm::KernelRegistration kBackward{DeviceType::kCpu, kLayerNormGrad, layer_norm_grad};

}  // namespace
}  // namespace oneflow::kernels::cpu
