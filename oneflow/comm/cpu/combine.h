#pragma once

// The arithmetic of reductions on the CPU.

#include "oneflow/comm/transport.h"

namespace oneflow::comm {

// result[i] = a[i] combined with b[i]. The result may be one of the inputs.
using Combine = void (*)(void* result, const void* a, const void* b, size_t count);

// For an average, this is the sum.
Combine combine_for(Reduction reduction, DType dtype);

// Turns the sums of `ranks` values into averages.
void divide(const vm::Operand& sums, int ranks);

}  // namespace oneflow::comm
