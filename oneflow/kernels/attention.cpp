#include "oneflow/kernels/attention.h"

namespace oneflow::kernels {
namespace {

decltype(&attention_refusal) cuda_refusal = nullptr;

}  // namespace

AttentionSupport::AttentionSupport(decltype(&attention_refusal) refusal) { cuda_refusal = refusal; }

std::string attention_refusal(Device device, const AttentionAttrs& attrs,
                              std::span<const vm::Operand> operands) {
  OF_ASSERT(!device.is_cpu() && cuda_refusal != nullptr);
  return cuda_refusal(device, attrs, operands);
}

}  // namespace oneflow::kernels
