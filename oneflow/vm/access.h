#pragma once

// What an instruction does to an operand's storage. A launch and the passes must agree on it.

#include "oneflow/vm/instruction.h"

namespace oneflow::vm {

inline size_t bytes_of(const Operand& operand) {
  return operand.present() ? operand.numel() * item_size(operand.dtype) : 0;
}

inline bool may_write(const Operand& operand) {
  return operand.present() && operand.access != Access::kRead;
}

// Whether the operand leaves nothing of what its storage held.
inline bool replaces_all(const Operand& operand) {
  return operand.access == Access::kWrite && covers_storage(operand) &&
         operand.storage->stranded_at == 0;
}

}  // namespace oneflow::vm
