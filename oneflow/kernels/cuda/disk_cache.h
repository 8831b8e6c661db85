#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

namespace oneflow::cuda {

// Compiled kernels, one file each, shared between processes. Trouble with the disk only ever costs
// a compile: a damaged file is a miss, and a failed write is dropped.
class DiskCache {
 public:
  // An empty path caches nothing.
  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}
  // The folder `kernels` in $ONEFLOW_CACHE_DIR, $XDG_CACHE_HOME/oneflow or ~/.cache/oneflow.
  static DiskCache from_environment();

  std::optional<std::string> find(const std::string& key) const;
  void store(const std::string& key, const std::string& value) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace oneflow::cuda
