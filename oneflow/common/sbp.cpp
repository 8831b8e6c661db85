#include "oneflow/common/sbp.h"

#include <algorithm>
#include <ostream>

namespace oneflow {

bool NdSbp::contains(Sbp wanted) const { return std::find(begin(), end(), wanted) != end(); }

NdSbp NdSbp::without(Sbp unwanted) const {
  NdSbp result = *this;
  std::replace(result.begin(), result.end(), unwanted, kBroadcast);
  return result;
}

std::ostream& operator<<(std::ostream& out, Sbp sbp) {
  out << "oneflow.sbp.";
  if (sbp.is_split()) return out << "split(dim=" << int{sbp.dim} << ')';
  return out << (sbp.is_broadcast() ? "broadcast" : "partial_sum");
}

std::ostream& operator<<(std::ostream& out, const NdSbp& sbp) {
  out << '(';
  for (int axis = 0; axis < sbp.size(); ++axis) out << (axis > 0 ? ", " : "") << sbp[axis];
  return out << (sbp.size() == 1 ? ",)" : ")");
}

}  // namespace oneflow
