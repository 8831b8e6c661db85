#pragma once

// The two ways to compute attention. attention.cpp checks the arguments and chooses between them.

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

// The key or the value in math_dtype(), with a head for each of the query's.
Tensor widened_per_head(const Attention& attention, const Tensor& tensor);
// The softmax of the scores, in math_dtype() and before dropout.
Tensor attention_weights(const Attention& attention);
// Dense strides for the result, with its axes in the query's order where rows stay whole. So the
// result of transposed heads is contiguous once it is transposed back.
Dims attention_result_strides(const Tensor& query, const Dims& shape);

// Runs the flash kernels. If they cannot take the problem, or its gradient where that will be
// needed, returns an undefined tensor and says why.
Tensor flash_attention(const Attention& attention, std::string& refusal);

}  // namespace oneflow::ops
