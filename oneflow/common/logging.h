#pragma once

// Logs go through glog. Its CHECK and FATAL abort the process, so its header stays out of ours.

#include <string>

#include "oneflow/common/error.h"

namespace oneflow {

// The levels of GLOG_v.
inline constexpr int kLogSetup = 1;         // back ends, kernel compilation, library plans
inline constexpr int kLogInstructions = 2;  // every instruction, with its stream

bool log_enabled(int level);
void write_log(const char* file, int line, const std::string& message);

// An environment variable that is off when it is "0" and on when it is anything else.
bool env_flag(const char* name, bool fallback);

}  // namespace oneflow

#define OF_LOG(level, ...)                                                      \
  do {                                                                          \
    if (::oneflow::log_enabled(level)) [[unlikely]]                             \
      ::oneflow::write_log(__FILE__, __LINE__, ::oneflow::concat(__VA_ARGS__)); \
  } while (false)
