#include "oneflow/common/dims.h"

#include "oneflow/common/error.h"

namespace oneflow {

void Dims::fail_too_many() {
  fail(ErrorKind::kRuntime, "a tensor has at most ", kMaxDims, " dimensions");
}

std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '[';
  for (int i = 0; i < dims.size(); ++i) out << (i > 0 ? ", " : "") << dims[i];
  return out << ']';
}

}  // namespace oneflow
