#pragma once

// The ways to compute attention. attention.cpp checks the arguments and chooses between them.

#include <array>
#include <string>

#include "oneflow/ops/types.h"

namespace oneflow::ops {

struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  // Added to the scores, if defined. No row of it is all -inf, and it excludes `causal`.
  Tensor bias;
  double scale = 1;
  double dropout = 0;
  bool causal = false;
  // Each head of the key and the value serves a group of the query's.
  bool grouped = false;
};

// The query, the key and the value, or their gradients.
using AttentionInputs = std::array<Tensor, 3>;

// Turns the mask into the bias. A query that may see no key gives zeros, so it is let see them all
// and its result is dropped. Returns which queries are kept.
Tensor set_attention_bias(Attention& attention, const Tensor& mask);
// Where the inputs are the three parts of one projection, so are their gradients, and the backward
// pass of the split then has nothing to copy.
AttentionInputs blank_attention_gradients(const AttentionInputs& inputs);
// From simple ops, which can be differentiated again. The tensors have 4 dimensions. With dropout,
// `kept` says which weights it kept. The three inputs' are followed by the scores'.
TensorList composed_attention_gradients(const Attention& attention, const Tensor& given,
                                        const Tensor& kept);
// Dense strides for the result, with its axes in the query's order where rows stay whole. So the
// result of transposed heads is contiguous once it is transposed back.
Dims attention_result_strides(const Tensor& query, const Dims& shape);

// Runs the flash kernels. If they cannot take the problem, or its gradient where that will be
// needed, returns an undefined tensor and says why.
Tensor flash_attention(const Attention& attention, std::string& refusal);
// Runs the tiled kernels, which take the mask as it was given and no bias. Returns an undefined
// tensor if they cannot take the problem. `scores` is the shape of those.
Tensor tiled_attention(const Attention& attention, const Tensor& mask, const Dims& scores);

}  // namespace oneflow::ops
