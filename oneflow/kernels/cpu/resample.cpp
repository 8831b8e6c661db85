#include "oneflow/kernels/resample.h"

#include <algorithm>

#include "oneflow/kernels/cpu/rows.h"

namespace oneflow::kernels::cpu {
namespace {

// As a matrix with a row for each stretch of memory that spans the axis once.
vm::Operand as_slabs(vm::Operand image, int64_t length) {
  image.shape = {image.numel() / length, length};
  image.strides = {length, 1};
  return image;
}

template <class T>
void resample_slabs(vm::KernelContext& ctx) {
  const int64_t run = resampled_run(ctx);
  const int64_t old_length = ctx.operands[1].shape[ctx.attrs<ResampleAttrs>().axis];
  const int64_t taps = ctx.operands[2].shape[0];
  const int64_t length = ctx.operands[2].shape[1];
  const int32_t* positions = ctx.operands[2].as<int32_t>();
  const T* weights = ctx.operands[3].as<T>();
  const vm::Operand output = as_slabs(ctx.operands[0], length * run);
  const vm::Operand input = as_slabs(ctx.operands[1], old_length * run);
  const int64_t slabs = output.shape[0];
  const Rows<T> results(ctx, output, slabs);
  const Rows<T> sources(ctx, input, slabs);
  parallel_for(slabs, output.numel() * taps, [&](int64_t begin, int64_t end) {
    for (int64_t slab = begin; slab < end; ++slab) {
      const T* source = sources.read(slab);
      T* result = results.place(slab);
      std::fill_n(result, length * run, 0);
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t j = 0; j < length; ++j) {
          const int64_t from = positions[tap * length + j];
          const T weight = weights[tap * length + j];
          if (from < 0 || from >= old_length) continue;
          if (run == 1) {
            result[j] += source[from] * weight;
            continue;
          }
#pragma omp simd
          for (int64_t i = 0; i < run; ++i) result[j * run + i] += source[from * run + i] * weight;
        }
      }
      results.commit(slab);
    }
  });
}

void resample(vm::KernelContext& ctx) {
  visit_float_type(ctx.operands[0].dtype, [&]<class T>(T) { resample_slabs<T>(ctx); });
}

const vm::KernelRegistration kKernel{DeviceType::kCpu, kResample, resample};

}  // namespace
}  // namespace oneflow::kernels::cpu
