#include "oneflow/kernels/attention.h"

namespace oneflow::kernels {
namespace {

decltype(&attention_refusal) cuda_refusal = nullptr;
decltype(&gpu_has_tiled_attention) cuda_has_tiles = nullptr;

}  // namespace

AttentionSupport::AttentionSupport(decltype(&attention_refusal) refusal) { cuda_refusal = refusal; }

std::string attention_refusal(Device device, const AttentionAttrs& attrs,
                              std::span<const vm::Operand> operands) {
  OF_ASSERT(!device.is_cpu() && cuda_refusal != nullptr);
  return cuda_refusal(device, attrs, operands);
}

TiledAttentionSupport::TiledAttentionSupport(decltype(&gpu_has_tiled_attention) answer) {
  cuda_has_tiles = answer;
}

bool gpu_has_tiled_attention(Device device, const AttentionSizes& sizes) {
  OF_ASSERT(!device.is_cpu() && cuda_has_tiles != nullptr);
  return cuda_has_tiles(device, sizes);
}

}  // namespace oneflow::kernels
