#pragma once

#include <cstdint>

namespace oneflow::kernels::cpu {

// The exponentials of `count` consecutive floats or doubles, many of which may be -inf. A result
// does not depend on its position. `out` may be `in`.
template <class T>
void exponentiate(T* out, const T* in, int64_t count);

}  // namespace oneflow::kernels::cpu
