#pragma once

#include <string>

#include "oneflow/comm/socket.h"

namespace google::protobuf {
class MessageLite;
}

namespace oneflow::comm {

// Messages over a socket, each in a frame: its length in four bytes, least significant first, and
// then its encoding. Nothing that a peer sends makes it throw or hold more than the limit allows.
class Connection {
 public:
  using Message = google::protobuf::MessageLite;

  // The limit that a connection starts with: enough for the handshake.
  static constexpr size_t kStrangerLimit = 128;

  Connection() = default;
  explicit Connection(Descriptor socket) : socket_(std::move(socket)) {}

  const Descriptor& socket() const { return socket_; }
  void set_message_limit(size_t bytes) { limit_ = bytes; }

  // Writes what the socket takes now, and keeps the rest for flush(). A failure to write drops the
  // data and is left for receive() to find, after all that the peer had sent.
  void send(const Message& message);
  void flush();
  bool has_unsent() const { return !output_.empty(); }

  // Reads some of what has arrived, and returns whether there was anything.
  bool receive();
  // Takes the next message that has been received whole.
  bool next(Message& message);
  // Sends and receives until next() succeeds, the connection ends or the deadline passes. The wait
  // can be interrupted.
  bool await(Message& message, Deadline deadline);

  // Nothing more will be received.
  bool ended() const { return ended_ || !socket_; }
  // It ended because the peer sent something other than a message within the limit.
  bool garbled() const { return garbled_; }

  pollfd poll_request() const;

 private:
  Descriptor socket_;
  size_t limit_ = kStrangerLimit;
  std::string input_;
  size_t taken_ = 0;  // of input_
  std::string output_;
  size_t written_ = 0;  // of output_
  bool ended_ = false;
  bool garbled_ = false;
};

}  // namespace oneflow::comm
