#pragma once

// Calls the ops of the table on global tensors.

#include <initializer_list>
#include <optional>

#include "oneflow/ops/registry.h"
#include "oneflow/ops/subscript.h"
#include "oneflow/parallel/spread.h"

namespace oneflow::parallel {

bool has_global_argument(const ops::OpDef& def, const ops::Value* values);
// At least one argument is global. It may move from them.
ops::Value call_global(const ops::OpDef& def, ops::Value* values);
// For an op that takes a device, and has been told a placement for its result. Without an SBP the
// result follows the op's input if that is global, and is otherwise broadcast.
ops::Value call_placed(const ops::OpDef& def, ops::Value* values, Placement placement,
                       const std::optional<NdSbp>& sbp);

// Calls the first row whose signature starts with the literal `start`. Parameters past those given
// are None, not their defaults.
Tensor invoke(const char* start, std::initializer_list<ops::Value> arguments);
// Writes `source` to `target` as `out=` does.
void write_out(const Tensor& target, const Tensor& source);

Tensor get_item(const Tensor& input, const std::vector<ops::Subscript>& subscripts);
void set_item(const Tensor& target, const std::vector<ops::Subscript>& subscripts,
              const ops::Arg& value);

}  // namespace oneflow::parallel
