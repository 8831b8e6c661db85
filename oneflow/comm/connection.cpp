#include "oneflow/comm/connection.h"

#include <google/protobuf/message_lite.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>

namespace oneflow::comm {
namespace {

using Length = uint32_t;
static_assert(std::endian::native == std::endian::little);

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

void Connection::send(const Message& message) {
  const auto length = static_cast<Length>(message.ByteSizeLong());
  output_.append(reinterpret_cast<const char*>(&length), sizeof length);
  message.AppendToString(&output_);
  flush();
}

void Connection::flush() {
  while (written_ < output_.size()) {
    const ssize_t count =
        ::send(socket_.get(), output_.data() + written_, output_.size() - written_, MSG_NOSIGNAL);
    if (count < 0 && should_retry()) break;
    written_ = count < 0 ? output_.size() : written_ + count;
  }
  // Waiting for half keeps the cost of moving the rest linear.
  if (2 * written_ >= output_.size()) output_.erase(0, std::exchange(written_, 0));
}

bool Connection::receive() {
  if (ended()) return false;
  input_.erase(0, std::exchange(taken_, 0));
  // A peer that has filled this with messages that nobody takes is not waiting for its replies.
  const size_t capacity = sizeof(Length) + limit_;
  if (input_.size() >= capacity) {
    ended_ = garbled_ = true;
    return false;
  }
  std::array<char, 64 * 1024> chunk;
  const ssize_t count =
      recv(socket_.get(), chunk.data(), std::min(chunk.size(), capacity - input_.size()), 0);
  if (count <= 0) {
    ended_ = count == 0 || !should_retry();
    return false;
  }
  input_.append(chunk.data(), count);
  return true;
}

bool Connection::next(Message& message) {
  const size_t available = input_.size() - taken_;
  Length length = 0;
  if (garbled_ || available < sizeof length) return false;
  std::memcpy(&length, input_.data() + taken_, sizeof length);
  if (length <= limit_) {
    if (available < sizeof length + length) return false;
    if (message.ParseFromArray(input_.data() + taken_ + sizeof length, static_cast<int>(length))) {
      taken_ += sizeof length + length;
      return true;
    }
  }
  ended_ = garbled_ = true;
  return false;
}

bool Connection::await(Message& message, Deadline deadline) {
  bool arrived = next(message);
  wait_interruptibly(deadline, [&](Deadline near) {
    while (!arrived && !ended()) {
      pollfd request = poll_request();
      if (!poll_until({&request, 1}, near)) return false;
      flush();
      receive();
      arrived = next(message);
    }
    return true;
  });
  return arrived;
}

pollfd Connection::poll_request() const {
  return {socket_.get(), static_cast<short>(has_unsent() ? POLLIN | POLLOUT : POLLIN), 0};
}

}  // namespace oneflow::comm
