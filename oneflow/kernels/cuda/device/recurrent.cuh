#pragma once

// A recurrent layer's cells. A thread takes one unit of one sequence, and reads all that it needs
// before it writes. A step is too small for wide loads to matter.

#include "oneflow/kernels/cuda/device/launch.cuh"
#include "oneflow/kernels/recurrent_operands.h"
#ifdef __CUDACC_RTC__
#include "oneflow/kernels/cuda/device/elements.cuh"
#include "oneflow/kernels/recurrent_math.h"
#endif

namespace oneflow::cuda {

struct CellParams {
  void* operands[recurrent::Operand::kCount];
  Long row_strides[recurrent::Operand::kCount];
  Long rows;
  Divisor units;
};

#ifdef __CUDACC_RTC__

template <class T, int kMode, bool kGradient>
OF_KERNEL recurrent_cell(OF_PARAMS CellParams p) {
  Long row = global_thread();
  const Long unit = p.units.split(row);
  if (row >= p.rows) return;
  const auto offset = [&](int k, int plane) {
    return row * p.row_strides[k] + plane * p.units.value + unit;
  };
  math::run_unit<recurrent::Mode(kMode), kGradient, Math<T>>(
      [&](int k, int plane) {
        return p.operands[k] != nullptr ? read<T>(p.operands[k], offset(k, plane)) : Math<T>(0);
      },
      [&](int k, int plane, Math<T> value) {
        if (p.operands[k] != nullptr) write<T>(p.operands[k], offset(k, plane), value);
      });
}

#endif

}  // namespace oneflow::cuda
