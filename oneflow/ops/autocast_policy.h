#pragma once

// Which ops autocast changes, and how. See the note in autocast.h.

#include <string_view>

#include "oneflow/ops/registry.h"

namespace oneflow::ops {

enum class AutocastPolicy : uint8_t {
  kNone,         // left to the op
  kLower,        // the arguments become 16-bit floats
  kConvolution,  // the same, in the layout that a convolution wants
  kFloat,        // the arguments become float32
  kFloatResult,  // `dtype=` is float32 unless it is given
  kWidest,       // the arguments become float32 unless they all have one dtype
  kFloatEdges,   // kFloat, for the modes of `pad` that repeat the edges
};

struct AutocastRule {
  AutocastPolicy cpu = AutocastPolicy::kNone;
  AutocastPolicy cuda = AutocastPolicy::kNone;
};

// An operator is named without its underscores.
AutocastRule autocast_rule(std::string_view op);

// Casts the arguments as the rule says, and calls the op.
Value call_with_autocast(const OpDef& op, AutocastRule rule, Value* arguments);

}  // namespace oneflow::ops
