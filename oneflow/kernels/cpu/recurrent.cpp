#include "oneflow/kernels/recurrent.h"

#include <algorithm>

#include "oneflow/kernels/cpu/convert.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/simd.h"
#include "oneflow/kernels/cpu/vector_math.h"
#include "oneflow/kernels/recurrent_math.h"

namespace oneflow::kernels::cpu {
namespace {

using recurrent::Mode;
using O = recurrent::Operand;

// A block is whole vectors: see the note in vector_math.h.
constexpr int64_t kBlockUnits = 64;
constexpr int kMostPlanes = 5;

// The elements of neighbouring units of one row.
template <class T>
struct Block {
  alignas(64) T values[O::kCount][kMostPlanes][kBlockUnits];
};

template <Mode kMode, bool kGradient, class T>
OF_VECTORISED void run_block(const Block<T>& __restrict in, Block<T>& __restrict out) {
  for (int64_t i = 0; i < kBlockUnits; ++i) {
    math::run_unit<kMode, kGradient, T>(
        [&](int k, int plane) OF_INLINE_LAMBDA { return in.values[k][plane][i]; },
        [&](int k, int plane, T value) OF_INLINE_LAMBDA { out.values[k][plane][i] = value; });
  }
}

template <Mode kMode>
constexpr int planes_of(int operand) {
  if (operand == O::kSaved) return recurrent::kKept<kMode>;
  return operand == O::kFromInput || operand == O::kFromState ? recurrent::kGates<kMode> : 1;
}

template <Mode kMode, class T>
void run_cells(vm::KernelContext& ctx) {
  const int64_t rows = ctx.operands[O::kOutput].shape[0];
  const int64_t units = ctx.operands[O::kOutput].shape[1];
  const int64_t blocks = ceil_div(units, kBlockUnits);
  const auto run =
      ctx.attrs<CellAttrs>().gradient ? run_block<kMode, true, T> : run_block<kMode, false, T>;
  parallel_for(rows * blocks, rows * units * recurrent::kGates<kMode>, [&](int64_t b, int64_t end) {
    Block<T> in{};
    Block<T> out;
    for (; b < end; ++b) {
      const int64_t first = b % blocks * kBlockUnits;
      const int64_t count = std::min(kBlockUnits, units - first);
      const auto for_planes_unless = [&](vm::Access access, const auto& move) {
        for (int k = 0; k < O::kCount; ++k) {
          const vm::Operand& matrix = ctx.operands[k];
          if (!matrix.present() || matrix.access == access) continue;
          for (int plane = 0; plane < planes_of<kMode>(k); ++plane) {
            const int64_t offset = b / blocks * matrix.strides[0] + plane * units + first;
            move(k, plane, matrix.as<std::byte>() + offset * item_size(matrix.dtype), matrix.dtype);
          }
        }
      };
      for_planes_unless(vm::Access::kWrite, [&](int k, int plane, void* address, DType dtype) {
        convert(in.values[k][plane], kDTypeOf<T>, address, dtype, count);
      });
      run(in, out);
      for_planes_unless(vm::Access::kRead, [&](int k, int plane, void* address, DType dtype) {
        convert(address, dtype, out.values[k][plane], kDTypeOf<T>, count);
      });
    }
  });
}

void recurrent_cell(vm::KernelContext& ctx) {
  visit_float_type(ctx.operands[O::kOutput].dtype, [&]<class T>(T) {
    constexpr vm::KernelFunction kByMode[] = {run_cells<Mode::kTanh, T>, run_cells<Mode::kRelu, T>,
                                              run_cells<Mode::kGru, T>, run_cells<Mode::kLstm, T>};
    kByMode[static_cast<int>(ctx.attrs<CellAttrs>().mode)](ctx);
  });
}

const vm::KernelRegistration kCell{DeviceType::kCpu, kRecurrentCell, recurrent_cell};

}  // namespace
}  // namespace oneflow::kernels::cpu
