#pragma once

// A peer that speaks bytes and not the protocol, for the tests of the store and the mesh.

#include <gmock/gmock.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <string>

#include "oneflow/comm/socket.h"

// GoogleTest declares this class and never uses it, which clang-tidy takes for a misplaced
// declaration of protobuf's.
using DeclaredByGoogleTest = proto2::MessageLite*;

namespace oneflow::comm {

inline constexpr std::chrono::seconds kPatience(20);
inline constexpr const char* kToken = "the job's token";

inline auto throws(const std::string& text) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(text));
}

inline std::string frame_header(uint32_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof length};
}

inline std::string frame(const std::string& body) { return frame_header(body.size()) + body; }

inline Descriptor connect_raw(const Endpoint& endpoint) {
  return connect_to(endpoint, deadline_after(kPatience));
}

inline void write_raw(const Descriptor& socket, const std::string& bytes) {
  ASSERT_EQ(send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
}

// Reads and discards until the other end closes. The wait is shorter than the time that a gate
// gives a silent stranger, so that it is not mistaken for that.
inline bool is_dropped(const Descriptor& socket) {
  const Deadline deadline = deadline_after(std::chrono::seconds(8));
  pollfd readable{socket.get(), POLLIN, 0};
  std::array<char, 4096> bytes{};
  while (poll_until({&readable, 1}, deadline)) {
    const ssize_t count = recv(socket.get(), bytes.data(), bytes.size(), 0);
    if (count == 0 || (count < 0 && errno != EAGAIN)) return true;
  }
  return false;
}

}  // namespace oneflow::comm
