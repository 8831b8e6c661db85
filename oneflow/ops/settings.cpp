#include "oneflow/ops/settings.h"

namespace oneflow::ops {

Settings& settings() {
  static Settings current;
  return current;
}

}  // namespace oneflow::ops
