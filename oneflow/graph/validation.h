#pragma once

#include "oneflow/graph/plan.pb.h"

namespace oneflow::graph {

// Throws a value error unless every number in the plan is in range, every operand lies inside its
// storage, and every step reads only what is given to the plan or written by an earlier step.
void validate(const wire::Plan& plan);

}  // namespace oneflow::graph
