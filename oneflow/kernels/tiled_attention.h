#pragma once

// Attention a tile of scores at a time, with a running maximum and sum for each query, so that the
// scores are never stored. The backward kernel computes each tile again.

#include "oneflow/vm/kernel.h"

namespace oneflow::kernels {

struct TiledAttentionAttrs {
  double scale = 1;
  double dropout = 0;  // below 1
  // Query i sees the keys up to i, of those that the mask lets it see.
  bool causal = false;
  bool deterministic = false;
};

// The query, key, value, output and their gradients are [batch, heads, length, size] of one float,
// and none is empty. Their last stride is 1; any other may be 0 in what is read. The key and the
// value have one number of heads, which divides the query's, and the value may have another size.
// A query that sees no key gives zeros, and takes no part in any gradient.
struct TiledAttentionOperand {
  enum : uint8_t {
    kOutput,
    // Contiguous [batch, heads, queries, 2] in math_dtype(), and optional in the forward kernel. It
    // holds the two terms of the log-sum-exp: a query's largest score m, and log(sum(exp(score -
    // m))). Added up, the first would swallow the second in a row that is masked by -1e9. Only the
    // backward kernel of the same device reads it.
    kLogSumExp,
    kQuery,
    kKey,
    kValue,
    // Optional: [batch, heads, queries, keys] with any strides, which are 0 where it is broadcast.
    // Bools say which keys are seen. Floats (float32 or the query's dtype) are added to the scaled
    // scores, and may be -inf.
    kMask,
    kSeed,  // present with dropout: one int64, but on the CPU a tape (twister.h)
    kForwardCount,
    kOutputGrad = kForwardCount,
    kQueryGrad,
    kKeyGrad,
    kValueGrad,
    // Only on a GPU, and only if a mask of floats needs a gradient: contiguous float32 [batch,
    // heads, queries, keys]. What `causal` hides may be left as it is.
    kScoresGrad
  };
};

inline constexpr vm::KernelSpec kTiledAttention{"tiled_attention"};
// It reads the forward kernel's operands, and writes all three gradients.
inline constexpr vm::KernelSpec kTiledAttentionGrad{"tiled_attention_grad"};
// Which weights dropout keeps, for second derivatives. Operands: contiguous bools [batch, heads,
// queries, keys], and the seed.
inline constexpr vm::KernelSpec kTiledAttentionKept{"tiled_attention_kept"};

}  // namespace oneflow::kernels
