#pragma once

// Note [Handshake]
// Every connection, to the store or between ranks, starts with both ends proving that they hold
// the job's token, which itself is never sent. The listener sends a random nonce. The caller
// answers with a nonce of its own and an HMAC of the two under the token. The listener checks it,
// and sends its own HMAC or a refusal. Until then the caller is a stranger, who gets one tiny
// message and a few seconds. What follows the handshake is neither signed nor encrypted.

#include <deque>
#include <string>
#include <vector>

#include "oneflow/comm/connection.h"

namespace oneflow::comm {

// Connects and goes through the handshake. Throws Unreachable if another attempt might succeed, and
// Error if the listener is not of this job. The wait can be interrupted.
Connection dial(const Endpoint& endpoint, const std::string& token, int rank, Deadline deadline);

// A listener that hands out only the connections that have passed the handshake. Its owner polls.
class Gate {
 public:
  struct Guest {
    Connection connection;
    int rank;  // as it told dial()
  };

  Gate(const Endpoint& endpoint, std::string token);

  // With the host as an address, and the port that was picked.
  const Endpoint& endpoint() const { return endpoint_; }

  void add_poll_requests(std::vector<pollfd>& requests) const;
  // Does what can be done without waiting. Call it after each poll, and at least once a second.
  std::vector<Guest> admit();
  // Frees the port, and drops the strangers.
  void close();

 private:
  struct Stranger {
    Connection connection;
    std::string nonce;
    Deadline deadline;
  };

  void accept_strangers();
  // Returns whether the gate has finished with the stranger.
  bool examine(Stranger& stranger, std::vector<Guest>& guests) const;

  std::string token_;
  Descriptor listener_;
  Endpoint endpoint_;
  std::deque<Stranger> strangers_;  // oldest first
  bool out_of_descriptors_ = false;
};

}  // namespace oneflow::comm
