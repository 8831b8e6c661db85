#pragma once

#include <cstdint>

#include "oneflow/kernels/cpu/convert.h"
#include "oneflow/kernels/cpu/parallel.h"
#include "oneflow/kernels/cpu/simd.h"

namespace oneflow::kernels::cpu {

// The rows of a matrix whose last stride is 1, as arrays of T. A row of another dtype passes
// through a buffer of the calling thread's, so there is never a converted copy of the whole.
template <class T>
class Rows {
 public:
  // For a parallel_for over `tasks` items.
  Rows(vm::KernelContext& ctx, const vm::Operand& matrix, int64_t tasks)
      : matrix_(matrix), buffers_(ctx, tasks, converts() ? matrix.shape[1] : 1) {}

  const T* read(int64_t row) const {
    if (converts()) convert(place(row), kDTypeOf<T>, address(row), matrix_.dtype, matrix_.shape[1]);
    return place(row);
  }
  // Where to put a row's values, before commit().
  T* place(int64_t row) const {
    return converts() ? buffers_.mine() : static_cast<T*>(address(row));
  }
  void commit(int64_t row) const {
    if (converts()) convert(address(row), matrix_.dtype, place(row), kDTypeOf<T>, matrix_.shape[1]);
  }

 private:
  bool converts() const { return matrix_.present() && matrix_.dtype != kDTypeOf<T>; }
  void* address(int64_t row) const {
    return matrix_.as<std::byte>() + row * matrix_.strides[0] * item_size(matrix_.dtype);
  }

  const vm::Operand& matrix_;
  ThreadScratch<T> buffers_;
};

}  // namespace oneflow::kernels::cpu
