#pragma once

// A plan as a file: the eight bytes "OFPLAN\r\n", the format's version as four bytes with the least
// significant first, and a wire::Plan.

#include <string>
#include <string_view>

#include "oneflow/graph/plan.pb.h"

namespace oneflow::graph {

inline constexpr uint32_t kPlanVersion = 1;
inline constexpr size_t kMaxPlanBytes = size_t{128} << 20;
// Its storages, calls, steps and operands together.
inline constexpr size_t kMaxPlanParts = size_t{1} << 22;

// Both throw a value error for a plan that is past the limits.
std::string serialize(const wire::Plan& plan);
// The result has been validated.
wire::Plan parse(std::string_view file);

}  // namespace oneflow::graph
