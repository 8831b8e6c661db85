#include "oneflow/common/error.h"

#include <array>
#include <iomanip>

namespace oneflow {

const char* Error::what() const noexcept { return message_.c_str(); }

std::string format_bytes(size_t bytes) {
  if (bytes < 1024) return concat(bytes, " bytes");
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return concat(std::fixed, std::setprecision(2), amount, " ", kUnits[unit]);
}

}  // namespace oneflow
