#include "oneflow/common/dtype.h"

#include <algorithm>
#include <array>
#include <ostream>

namespace oneflow {

DType promote(DType a, DType b) {
  const DType low = std::min(a, b);
  const DType high = std::max(a, b);
  if (low == DType::kUInt8 && high == DType::kInt8) return DType::kInt16;
  if (low == DType::kFloat16 && high == DType::kBFloat16) return DType::kFloat32;
  return high;
}

const char* dtype_name(DType dtype) {
  constexpr std::array<const char*, kDTypeCount> kNames{"bool",    "uint8",  "int8",    "int16",
                                                        "int32",   "int64",  "float16", "bfloat16",
                                                        "float32", "float64"};
  return kNames[static_cast<size_t>(dtype)];
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << dtype_name(dtype); }

}  // namespace oneflow
