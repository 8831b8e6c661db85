#pragma once

// Python's tensor[...].

#include <variant>
#include <vector>

#include "oneflow/ops/types.h"

namespace oneflow::ops {

struct Slice {
  int64_t start;
  int64_t stop;
  int64_t step;
};
struct NewAxis {};
struct Ellipsis {};

// A tensor is a mask if it is bool or uint8, and otherwise holds indices.
using Subscript = std::variant<int64_t, Slice, NewAxis, Ellipsis, Tensor>;

Tensor get_item(const Tensor& input, const std::vector<Subscript>& subscripts);
void set_item(const Tensor& target, const std::vector<Subscript>& subscripts, const Arg& value);

}  // namespace oneflow::ops
