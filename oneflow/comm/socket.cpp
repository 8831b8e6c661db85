#include "oneflow/comm/socket.h"

#include <linux/sockios.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <ostream>

#include "oneflow/device/host_program.h"

namespace oneflow::comm {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;
constexpr int kUnansweredMilliseconds = 6000;

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

AddressList resolve(const Endpoint& endpoint) {
  OF_CHECK_AS(kValue, endpoint.port >= 0 && endpoint.port <= 65535, "the port ", endpoint.port,
              " is not between 0 and 65535");
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  int status = 0;
  host_program().block([&] {
    const std::string port = std::to_string(endpoint.port);
    status = getaddrinfo(endpoint.host.c_str(), port.c_str(), &hints, &found);
  });
  // A cluster may publish a machine's name only once that machine has started.
  if (status != 0) {
    throw Unreachable(concat("cannot resolve '", endpoint.host, "': ", gai_strerror(status)));
  }
  return {found, freeaddrinfo};
}

Endpoint to_endpoint(const sockaddr* address, socklen_t length) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  const int status = getnameinfo(address, length, host.data(), host.size(), port.data(),
                                 port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return status == 0 ? Endpoint{host.data(), std::stoi(port.data())} : Endpoint{};
}

void set_option(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

Descriptor open_socket(const addrinfo& address) {
  return Descriptor([&] { return socket(address.ai_family, SOCK_STREAM | kSocketFlags, 0); });
}

void configure_connected(const Descriptor& socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 2);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, kUnansweredMilliseconds);
}

// Returns an errno value, or 0.
int complete_connection(const Descriptor& socket, const addrinfo& address, Deadline deadline) {
  if (connect(socket.get(), address.ai_addr, address.ai_addrlen) != 0 && errno != EINPROGRESS) {
    return errno;
  }
  pollfd writable{socket.get(), POLLOUT, 0};
  const auto wait = [&](Deadline near) { return poll_until({&writable, 1}, near); };
  if (!wait_interruptibly(deadline, wait)) return ETIMEDOUT;
  int error = 0;
  socklen_t length = sizeof error;
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  if (error != 0) return error;

  // With no listener on a local port, the kernel may pick that very port as the source, and the
  // socket connects to itself. A reset frees the port at once for the listener that is to come.
  if (local_endpoint(socket) == to_endpoint(address.ai_addr, address.ai_addrlen)) {
    const linger reset{1, 0};
    setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    return ECONNREFUSED;
  }
  return 0;
}

int queued_bytes(const Descriptor& socket, unsigned long queue) {
  int bytes = 0;
  ioctl(socket.get(), queue, &bytes);
  return bytes;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Endpoint& endpoint) {
  if (endpoint.host.find(':') == std::string::npos) {
    return stream << endpoint.host << ':' << endpoint.port;
  }
  return stream << '[' << endpoint.host << "]:" << endpoint.port;
}

Descriptor listen_on(const Endpoint& endpoint) {
  const AddressList addresses = resolve(endpoint);
  int error = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    const std::string host = to_endpoint(address->ai_addr, address->ai_addrlen).host;
    OF_CHECK_AS(kValue, host != "0.0.0.0" && host != "::" && host != "::ffff:0.0.0.0", "'",
                endpoint.host, "' stands for every interface; give the one address at which the ",
                "other ranks reach this machine, or 127.0.0.1 if they all run on it");
    Descriptor socket = open_socket(*address);
    if (socket) {
      set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
      if (bind(socket.get(), address->ai_addr, address->ai_addrlen) == 0 &&
          listen(socket.get(), SOMAXCONN) == 0) {
        return socket;
      }
    }
    error = errno;
    // The peers try the addresses in the same order, so they would reach whoever holds this one.
    OF_CHECK(error != EADDRINUSE, "cannot listen on ", endpoint,
             ": the port is in use, by another ",
             "program or by another process that claims rank 0; choose another master port");
  }
  fail(ErrorKind::kRuntime, "cannot listen on ", endpoint, ": ", std::strerror(error),
       error == EADDRNOTAVAIL ? "; the master address must belong to the machine of rank 0" : "");
}

Descriptor accept_from(const Descriptor& listener) {
  Descriptor socket([&] { return accept4(listener.get(), nullptr, nullptr, kSocketFlags); });
  if (socket) configure_connected(socket);
  return socket;
}

Descriptor connect_to(const Endpoint& endpoint, Deadline deadline) {
  const AddressList addresses = resolve(endpoint);
  int error = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    // An address that swallows packets must leave time for the next.
    const Deadline limit = address->ai_next ? deadline_after(time_until(deadline) / 2) : deadline;
    Descriptor socket = open_socket(*address);
    error = socket ? complete_connection(socket, *address, limit) : errno;
    if (error == 0) {
      configure_connected(socket);
      return socket;
    }
  }
  throw Unreachable(concat("cannot connect to ", endpoint, ": ", std::strerror(error)));
}

Endpoint local_endpoint(const Descriptor& socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof storage;
  OF_CHECK(getsockname(socket.get(), address, &length) == 0,
           "cannot read a socket's address: ", std::strerror(errno));
  return to_endpoint(address, length);
}

bool is_delivered(const Descriptor& socket) { return queued_bytes(socket, SIOCOUTQ) == 0; }

void tolerate_full_peer(const Descriptor& socket) {
  tcp_info info{};
  socklen_t length = sizeof info;
  if (getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length) != 0) return;
  // Data is held back, although every segment and every probe for room has been answered.
  const bool full =
      info.tcpi_unacked == 0 && info.tcpi_probes == 0 && queued_bytes(socket, SIOCOUTQNSD) > 0;
  set_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, full ? 0 : kUnansweredMilliseconds);
}

}  // namespace oneflow::comm
