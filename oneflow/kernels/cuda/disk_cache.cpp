#include "oneflow/kernels/cuda/disk_cache.h"

#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>

#include "oneflow/common/logging.h"
#include "oneflow/kernels/cuda/hash.h"

namespace oneflow::cuda {
namespace {

namespace fs = std::filesystem;

fs::path path_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

DiskCache DiskCache::from_environment() {
  if (const fs::path own = path_variable("ONEFLOW_CACHE_DIR"); !own.empty()) {
    return DiskCache(own / "kernels");
  }
  if (const fs::path caches = path_variable("XDG_CACHE_HOME"); !caches.empty()) {
    return DiskCache(caches / "oneflow/kernels");
  }
  const fs::path home = path_variable("HOME");
  return DiskCache(home.empty() ? home : home / ".cache/oneflow/kernels");
}

// A file holds a line with the checksum of the rest, then the key, a null byte and the value.
std::optional<std::string> DiskCache::find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  std::ifstream file(folder_ / stable_hash(key), std::ios::binary);
  std::string checksum;
  std::ostringstream rest;
  if (!std::getline(file, checksum) || !(rest << file.rdbuf())) return std::nullopt;
  const std::string body = rest.str();
  if (stable_hash(body) != checksum || !body.starts_with(key + '\0')) return std::nullopt;
  return body.substr(key.size() + 1);
}

void DiskCache::store(const std::string& key, const std::string& value) const {
  if (folder_.empty()) return;
  const std::string name = stable_hash(key);
  const std::string body = key + '\0' + value;
  // Readers see a whole file or none, because it gets its name only when it is complete.
  const fs::path draft = folder_ / concat(name, '.', std::random_device()(), ".tmp");
  std::error_code error;
  fs::create_directories(folder_, error);
  std::ofstream file(draft, std::ios::binary);
  file << stable_hash(body) << '\n' << body;
  file.close();
  if (file) fs::rename(draft, folder_ / name, error);
  if (!file || error) {
    OF_LOG(kLogSetup, "cannot write to the kernel cache in ", folder_);
    fs::remove(draft, error);
  }
}

}  // namespace oneflow::cuda
