#pragma once

#include <cstdint>
#include <exception>
#include <sstream>
#include <string>
#include <utility>

namespace oneflow {

// Each kind is raised in Python as the class of the same name.
enum class ErrorKind : uint8_t { kRuntime, kValue, kType, kIndex, kNotImplemented, kOutOfMemory };

// Messages leave out the op's name: whoever called the op puts it in front.
class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string message) : kind_(kind), message_(std::move(message)) {}
  ErrorKind kind() const { return kind_; }
  const char* what() const noexcept override;

  // A late error comes from an earlier op, and already names it.
  bool is_late() const { return late_; }
  void mark_late() { late_ = true; }

 private:
  ErrorKind kind_;
  bool late_ = false;
  std::string message_;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, concat(parts...));
}

// For example "1.50 GiB".
std::string format_bytes(size_t bytes);

}  // namespace oneflow

// A mistake of the user's, raised as the given kind: OF_CHECK_AS(kIndex, i < n, "index ", i).
#define OF_CHECK_AS(kind, condition, ...)                       \
  do {                                                          \
    if (!(condition)) [[unlikely]]                              \
      ::oneflow::fail(::oneflow::ErrorKind::kind, __VA_ARGS__); \
  } while (false)

#define OF_CHECK(condition, ...) OF_CHECK_AS(kRuntime, condition, __VA_ARGS__)

// A mistake of ours. It throws like any other error: nothing aborts the process.
#define OF_ASSERT(condition) \
  OF_CHECK(condition, "internal error at " __FILE_NAME__ ":", __LINE__, ": " #condition)
