#pragma once

// Flash attention, which never stores the scores. Only CUDA has it, and only for the problems that
// attention_refusal() accepts.

#include <span>
#include <string>

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct AttentionAttrs {
  float scale = 1;
  float dropout = 0;
  // Query i sees the keys up to i.
  bool causal = false;
  bool deterministic = false;
};

// The query, key, value, output and their gradients are [batch, heads, length, size] of one 16-bit
// float. Their last stride is 1, and the others are positive multiples of 8. The key's and the
// value's heads divide the query's. The rest are contiguous, and optional in the forward kernel.
struct AttentionOperand {
  enum : uint8_t {
    kOutput,
    kLogSumExp,  // float32 [batch, heads, queries, 1]
    kQuery,
    kKey,
    kValue,
    kBias,    // finite, in the query's dtype: [batch or 1, heads or 1, queries, keys]
    kSeed,    // int64 [1, 1, 1, 1], for dropout
    kOffset,  // likewise
    kForwardCount,
    kOutputGrad = kForwardCount,  // with the output's strides
    kQueryGrad,
    kKeyGrad,
    kValueGrad,
    kBackwardCount
  };
};

inline constexpr vm::KernelSpec kAttention{"attention"};
// It reads the forward kernel's operands.
inline constexpr vm::KernelSpec kAttentionGrad{"attention_grad"};

// Why the kernel that takes this many operands cannot run on them, or nothing if it can. It is
// asked on the calling thread, so that the answer never becomes a late error, and it looks at no
// address. The first answer for a problem may take as long as a compilation.
std::string attention_refusal(Device device, const AttentionAttrs& attrs,
                              std::span<const vm::Operand> operands);

// Declared at namespace scope beside the CUDA kernels, to answer for them.
struct AttentionSupport {
  explicit AttentionSupport(decltype(&attention_refusal) refusal);
};

// What decides whether a GPU has tiled kernels (tiled_attention.h) for a problem.
struct AttentionSizes {
  DType dtype;
  int64_t head;    // the larger of the key's and the value's
  int64_t length;  // the most keys, or queries in all the heads that share a key
  bool backward;
};

bool gpu_has_tiled_attention(Device device, const AttentionSizes& sizes);

struct TiledAttentionSupport {
  explicit TiledAttentionSupport(decltype(&gpu_has_tiled_attention) answer);
};

}  // namespace oneflow::kernels
