#pragma once

// Tensors over memory that must not be written. An instruction that would write it is refused.

#include "oneflow/tensor/tensor.h"
#include "oneflow/vm/storage.h"

namespace oneflow::python {

// Programs change tensors made from small read-only arrays, such as Pillow's and pandas's, and
// PyTorch lets them. So those are copied, where that costs little.
inline bool is_cheap_to_copy(const Tensor& tensor) {
  constexpr int64_t kBytes = int64_t{64} << 20;
  return tensor.numel() < kBytes / static_cast<int64_t>(item_size(tensor.dtype()));
}

inline bool is_read_only(const Tensor& tensor) { return tensor.data().storage->read_only; }

inline Tensor mark_read_only(Tensor tensor) {
  tensor.data().storage->read_only = true;
  return tensor;
}

}  // namespace oneflow::python
