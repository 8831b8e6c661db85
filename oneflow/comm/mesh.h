#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace oneflow::comm {

class StoreClient;

enum class PeerState : uint8_t {
  kAlive,
  kExited,  // it said goodbye
  kDied,    // its connection ended without one, or its machine stopped answering
};

// Small messages between the ranks of a job: a TCP connection to every peer, and a mailbox. It
// carries what ranks tell each other about their calls, never tensors. A thread of its own reads
// the connections and sends heartbeats, so all of this works whatever the program is doing. Any
// thread may call it.
class Mesh {
 public:
  using Clock = std::chrono::steady_clock;

  // Finds the peers through the store, and returns once all are connected. Throws, naming the ranks
  // that are missing, when `timeout` has passed. The wait can be interrupted.
  static std::shared_ptr<Mesh> connect(StoreClient& store, int rank, int size,
                                       std::chrono::milliseconds timeout);
  // A job of one rank, which needs no network.
  static std::shared_ptr<Mesh> alone();
  virtual ~Mesh() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // The address at which the peers reach this machine.
  virtual std::string local_address() const = 0;

  // Never blocks; does nothing if the peer has gone. Messages to one peer arrive in order.
  virtual void post(int peer, const std::string& key, const std::string& payload) = 0;
  // Removes the oldest message from `peer` under `key`, if there is one. Never blocks. What a peer
  // sent can still be taken after it has gone, and has all arrived before its state changes.
  virtual std::optional<std::string> take(int peer, const std::string& key) = 0;
  virtual bool has(int peer, const std::string& key) = 0;

  virtual PeerState state(int peer) = 0;
  // How long nothing, not even a heartbeat, has come from the peer. Heartbeats are 0.5 s apart.
  virtual Clock::duration silence(int peer) = 0;

  // Calls `done` now, and again after every message, change of state or wake(), until it returns
  // true; or returns false at `deadline`. No lock is held while it runs, and no change is missed.
  virtual bool wait_until(Clock::time_point deadline, const std::function<bool()>& done) = 0;
  virtual void wake() = 0;

  // Sends what is still queued, and a goodbye if asked, and closes the connections.
  virtual void close(bool goodbye) = 0;
};

}  // namespace oneflow::comm
