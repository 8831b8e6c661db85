#include "oneflow/common/logging.h"

#include <glog/logging.h>

#include <cstdlib>
#include <string_view>

namespace oneflow {
namespace {

int start_logging() {
  if (FLAGS_v > 0 && !google::IsGoogleLoggingInitialized()) {
    if (FLAGS_log_dir.empty()) FLAGS_logtostderr = true;
    google::InitGoogleLogging("oneflow");
  }
  return FLAGS_v;
}

}  // namespace

bool log_enabled(int level) {
  static const int verbosity = start_logging();
  return level <= verbosity;
}

void write_log(const char* file, int line, const std::string& message) {
  google::LogMessage(file, line).stream() << message;
}

bool env_flag(const char* name, bool fallback) {
  const char* value = std::getenv(name);
  return value == nullptr || *value == '\0' ? fallback : std::string_view(value) != "0";
}

}  // namespace oneflow
