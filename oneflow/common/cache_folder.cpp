#include "oneflow/common/cache_folder.h"

#include <cstdlib>

namespace oneflow {
namespace {

namespace fs = std::filesystem;

fs::path path_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

fs::path cache_folder() {
  if (fs::path own = path_variable("ONEFLOW_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path caches = path_variable("XDG_CACHE_HOME"); !caches.empty())
    return caches / "oneflow";
  const fs::path home = path_variable("HOME");
  return home.empty() ? home : home / ".cache/oneflow";
}

}  // namespace oneflow
