#pragma once

// A generator's state as bytes. A twister's has PyTorch's form, so either framework takes the
// other's. A Philox stream's is its seed and its offset.

#include <string>
#include <string_view>

#include "oneflow/tensor/generator.h"

namespace oneflow {

std::string save_state(Generator& generator);
// A CPU generator becomes of the state's kind. Throws, and changes nothing, if it is no state.
void restore_state(Generator& generator, std::string_view state);

}  // namespace oneflow
