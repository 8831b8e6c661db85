#pragma once

#include "oneflow/device/allocator.h"

namespace oneflow {

// An owner that will not ask again. Its blocks lie apart from those without an owner, and are not
// kept for it.
inline constexpr Allocator::Owner kPasserBy{~uint64_t{1}};

}  // namespace oneflow
