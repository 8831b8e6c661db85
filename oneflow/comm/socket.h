#pragma once

// TCP sockets. All are non-blocking, and closed on exec and in a forked child.

#include <iosfwd>
#include <string>

#include "oneflow/comm/descriptor.h"
#include "oneflow/comm/waiting.h"
#include "oneflow/common/error.h"

namespace oneflow::comm {

struct Endpoint {
  std::string host;  // a name, or an IPv4 or IPv6 address
  int port = 0;

  bool operator==(const Endpoint&) const = default;
};

std::ostream& operator<<(std::ostream& stream, const Endpoint& endpoint);

// Nothing answers at an endpoint. Unlike other errors, this may pass: the peer may not be up yet.
class Unreachable : public Error {
 public:
  explicit Unreachable(std::string message) : Error(ErrorKind::kRuntime, std::move(message)) {}
};

// Listens on one address of the host, never on all interfaces. Port 0 asks for any free port.
Descriptor listen_on(const Endpoint& endpoint);
// Empty, with errno set, if there is no connection to accept.
Descriptor accept_from(const Descriptor& listener);
// Tries each address of the host once. The wait can be interrupted.
Descriptor connect_to(const Endpoint& endpoint, Deadline deadline);

Endpoint local_endpoint(const Descriptor& socket);

// Whether the peer's machine has acknowledged everything written.
bool is_delivered(const Descriptor& socket);

// A connection fails when the peer's machine has acknowledged nothing for 6 s. The kernel applies
// the same limit to a peer that answers but has no room for more data, as happens to a stopped
// process. Calling this at least once a second lifts the limit for as long as that lasts.
void tolerate_full_peer(const Descriptor& socket);

}  // namespace oneflow::comm
