#pragma once

#include "oneflow/vm/kernel.h"

namespace oneflow::vm {

// Runs a kernel as a part of another launch, on operands whose addresses are already set.
class NestedLaunch final : public KernelContext {
 public:
  NestedLaunch(KernelContext& outer, std::span<const Operand> nested_operands,
               const Attributes& attributes)
      : KernelContext(outer.stream, nested_operands, attributes), outer_(outer) {
    deferred = outer.deferred;
  }

  void run(const KernelSpec& kernel) {
    find_kernel(stream.device().type, kernel)(*this);
    outer_.provisional = outer_.provisional || provisional;
  }
  void* scratch(size_t bytes) override { return outer_.scratch(bytes); }

 private:
  KernelContext& outer_;
};

}  // namespace oneflow::vm
