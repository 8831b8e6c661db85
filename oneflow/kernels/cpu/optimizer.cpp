// The parameters are treated as one long array that the threads share out evenly, so a step starts
// its threads once however many parameters there are.

#include "oneflow/kernels/optimizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "oneflow/kernels/cpu/convert.h"
#include "oneflow/kernels/cpu/fold.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/tile.h"
#include "oneflow/kernels/pointwise.h"
#include "oneflow/vm/nested_launch.h"

namespace oneflow::kernels::cpu {
namespace {

constexpr size_t kGradient = 1;

// The same stretch of each operand of a group; null for an absent one.
template <class T, size_t kGroupSize>
using Arrays = std::array<T*, kGroupSize>;

template <class T>
OF_INLINE T decayed_gradient(T gradient, T parameter, T sign, T weight_decay) {
  return weight_decay != 0 ? sign * gradient + weight_decay * parameter : sign * gradient;
}

template <class T>
OF_VECTORISED void update(const SgdAttrs& attrs, Arrays<T, 3> arrays, int64_t count) {
  T* parameters = arrays[0];
  const T* gradients = arrays[kGradient];
  T* velocities = arrays[2];
  const auto rate = static_cast<T>(attrs.learning_rate);
  const auto momentum = static_cast<T>(attrs.momentum);
  const auto intake = static_cast<T>(1 - attrs.dampening);
  const auto decay = static_cast<T>(attrs.weight_decay);
  const T sign = attrs.maximize ? -1 : 1;
  const bool nesterov = attrs.nesterov;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    T step = decayed_gradient(gradients[i], parameters[i], sign, decay);
    if (velocities != nullptr) {
      const T velocity = momentum * velocities[i] + intake * step;
      velocities[i] = velocity;
      step = nesterov ? step + momentum * velocity : velocity;
    }
    parameters[i] -= rate * step;
  }
}

template <class T>
OF_VECTORISED void update(const AdamAttrs& attrs, Arrays<T, 5> arrays, int64_t count) {
  T* parameters = arrays[0];
  const T* gradients = arrays[kGradient];
  T* means = arrays[2];
  T* squares = arrays[3];
  T* peaks = arrays[4];
  const auto step_size = static_cast<T>(attrs.step_size);
  const auto mean_intake = static_cast<T>(1 - attrs.beta1);
  const auto beta2 = static_cast<T>(attrs.beta2);
  const auto square_intake = static_cast<T>(1 - attrs.beta2);
  const auto correction = static_cast<T>(attrs.correction);
  const auto epsilon = static_cast<T>(attrs.epsilon);
  const auto decay = static_cast<T>(attrs.weight_decay);
  const auto shrink = static_cast<T>(attrs.shrink);
  const T sign = attrs.maximize ? -1 : 1;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const T gradient = decayed_gradient(gradients[i], parameters[i], sign, decay);
    const T mean = means[i] + mean_intake * (gradient - means[i]);
    T square = beta2 * squares[i] + square_intake * gradient * gradient;
    means[i] = mean;
    squares[i] = square;
    if (peaks != nullptr) {
      square = combine<ReduceOp::kMax>(peaks[i], square);
      peaks[i] = square;
    }
    parameters[i] =
        parameters[i] * shrink - step_size * mean / (std::sqrt(square) / correction + epsilon);
  }
}

template <class T>
OF_VECTORISED void update(const CopyManyAttrs& attrs, Arrays<T, 2> arrays, int64_t count) {
  const auto scale = static_cast<T>(attrs.scale);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) arrays[0][i] = scale * arrays[1][i];
}

// Handles a group that needs no arithmetic, whatever its dtype.
bool copy_plainly(const CopyManyAttrs& attrs, const vm::Operand* group, int64_t begin,
                  int64_t end) {
  if (group[1].present() && attrs.scale != 1) return false;
  const DType dtype = group[0].dtype;
  void* destination = element_at(group[0].data, dtype, begin);
  const size_t bytes = (end - begin) * item_size(dtype);
  if (group[1].present()) {
    std::memmove(destination, element_at(group[1].data, dtype, begin), bytes);
  } else {
    std::memset(destination, 0, bytes);
  }
  return true;
}

// Updates the elements [begin, end) of one group. 16-bit floats pass through blocks of T.
template <class T, size_t kGroupSize, class Attrs>
void update_group(const Attrs& attrs, const vm::Operand* group, int64_t begin, int64_t end) {
  const DType dtype = group[0].dtype;
  const bool widens = dtype != kDTypeOf<T>;
  const int64_t step = widens ? kBlockElements : end - begin;
  alignas(64) T blocks[kGroupSize][kBlockElements];
  for (int64_t first = begin; first < end; first += step) {
    const int64_t count = std::min(step, end - first);
    Arrays<T, kGroupSize> arrays{};
    for (size_t i = 0; i < kGroupSize; ++i) {
      if (!group[i].present()) continue;
      void* data = element_at(group[i].data, dtype, first);
      if (widens) convert(blocks[i], kDTypeOf<T>, data, dtype, count);
      arrays[i] = widens ? blocks[i] : static_cast<T*>(data);
    }
    update(attrs, arrays, count);
    for (size_t i = 0; widens && i < kGroupSize; ++i) {
      if (i == kGradient || !group[i].present()) continue;
      convert(element_at(group[i].data, dtype, first), dtype, blocks[i], kDTypeOf<T>, count);
    }
  }
}

template <class Attrs, size_t kGroupSize>
void take_step(vm::KernelContext& ctx) {
  const auto attrs = ctx.attrs<Attrs>();
  const auto operands = ctx.operands;
  int64_t total = 0;
  for (size_t i = 0; i < operands.size(); i += kGroupSize) total += operands[i].numel();
  // Whole blocks keep the threads' shares aligned.
  parallel_for(ceil_div(total, kBlockElements), total, [&](int64_t begin, int64_t end) {
    int64_t start = 0;
    for (size_t i = 0; i < operands.size(); i += kGroupSize) {
      const int64_t numel = operands[i].numel();
      const int64_t first = std::max<int64_t>(begin * kBlockElements - start, 0);
      const int64_t last = std::min(end * kBlockElements - start, numel);
      start += numel;
      if (first >= last) continue;
      if constexpr (std::is_same_v<Attrs, CopyManyAttrs>) {
        if (copy_plainly(attrs, &operands[i], first, last)) continue;
      }
      visit_float_type(operands[i].dtype, [&]<class T>(T) {
        update_group<T, kGroupSize>(attrs, &operands[i], first, last);
      });
    }
  });
}

void transpose_many(vm::KernelContext& ctx) {
  const vm::Attributes copy(PointwiseAttrs{PointwiseOp::copy, ctx.operands[0].dtype, 0, {}});
  for (size_t first = 0; first < ctx.operands.size(); first += 2) {
    vm::NestedLaunch(ctx, ctx.operands.subspan(first, 2), copy).run(kPointwise);
  }
}

const vm::KernelRegistration kTransposes{DeviceType::kCpu, kTransposeMany, transpose_many};
const vm::KernelRegistration kCopyStep{DeviceType::kCpu, kCopyMany,
                                       take_step<CopyManyAttrs, kCopyMany.traits.group_size>};
const vm::KernelRegistration kSgdStep{DeviceType::kCpu, kSgd,
                                      take_step<SgdAttrs, kSgd.traits.group_size>};
const vm::KernelRegistration kAdamStep{DeviceType::kCpu, kAdam,
                                       take_step<AdamAttrs, kAdam.traits.group_size>};

}  // namespace
}  // namespace oneflow::kernels::cpu
