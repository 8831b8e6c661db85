#include "oneflow/comm/tcp_mesh.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "oneflow/comm/messages.pb.h"

namespace oneflow::comm {
namespace {

using namespace std::chrono_literals;

constexpr auto kHeartbeatInterval = 500ms;
// How long close() waits for a peer that does not take what is queued for it.
constexpr auto kClosingTime = 2s;

wire::Letter make_letter(wire::Letter::Kind kind) {
  wire::Letter letter;
  letter.set_kind(kind);
  return letter;
}

class TcpMesh final : public Mesh {
 public:
  TcpMesh(int rank, std::vector<Connection> connections, std::string local_address)
      : rank_(rank), local_address_(std::move(local_address)), peers_(connections.size()) {
    for (size_t i = 0; i < peers_.size(); ++i) {
      peers_[i].connection = std::move(connections[i]);
      peers_[i].connection.set_message_limit(kMaxPostBytes + 64);
    }
    if (peers_.size() > 1) thread_ = std::thread([this] { run(); });
  }

  ~TcpMesh() override { close(false); }

  bool forked() const { return process_.forked(); }

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(peers_.size()); }
  std::string local_address() const override { return local_address_; }

  void post(int peer, const std::string& key, const std::string& payload) override {
    Peer& target = at(peer);
    OF_CHECK_AS(kValue, key.size() + payload.size() <= kMaxPostBytes, "a control message of ",
                format_bytes(key.size() + payload.size()), " is over the limit of ",
                format_bytes(kMaxPostBytes));
    if (forked()) return;
    if (peer == rank_) {
      announce([&] { target.mailbox[key].push_back(payload); });
      return;
    }
    wire::Letter letter = make_letter(wire::Letter::MESSAGE);
    letter.set_key(key);
    letter.set_payload(payload);
    const std::lock_guard lock(target.connection_mutex);
    if (target.connection.ended() || closing_) return;
    const bool was_waiting = target.connection.has_unsent();
    target.connection.send(letter);
    if (target.connection.has_unsent() && !was_waiting) doorbell_.ring();
  }

  std::optional<std::string> take(int peer, const std::string& key) override {
    auto& mailbox = at(peer).mailbox;
    if (forked()) return std::nullopt;
    const std::lock_guard lock(mutex_);
    const auto queue = mailbox.find(key);
    if (queue == mailbox.end()) return std::nullopt;
    std::string payload = std::move(queue->second.front());
    queue->second.pop_front();
    if (queue->second.empty()) mailbox.erase(queue);
    return payload;
  }

  bool has(int peer, const std::string& key) override {
    const auto& mailbox = at(peer).mailbox;
    if (forked()) return false;
    const std::lock_guard lock(mutex_);
    return mailbox.contains(key);
  }

  PeerState state(int peer) override {
    const PeerState state = at(peer).state;
    return forked() && peer != rank_ ? PeerState::kDied : state;
  }

  Clock::duration silence(int peer) override {
    const Clock::time_point heard = at(peer).heard;
    return peer == rank_ ? Clock::duration::zero() : Clock::now() - heard;
  }

  bool wait_until(Clock::time_point deadline, const std::function<bool()>& done) override {
    if (forked()) return done();
    while (true) {
      const uint64_t seen = changes_;
      if (done()) return true;
      if (Clock::now() >= deadline) return false;
      std::unique_lock lock(mutex_);
      if (!changed_.wait_until(lock, deadline, [&] { return changes_ != seen; })) return false;
    }
  }

  void wake() override {
    if (!forked()) announce([] {});
  }

  void close(bool goodbye) override {
    if (forked()) return;
    std::call_once(closed_, [&] {
      goodbye_ = goodbye;
      closing_ = true;
      doorbell_.ring();
      if (thread_.joinable()) thread_.join();
      wake();
    });
  }

 private:
  struct Peer {
    std::mutex connection_mutex;
    Connection connection;
    // Guarded by the mesh's mutex. No queue in it is empty.
    std::unordered_map<std::string, std::deque<std::string>> mailbox;
    std::atomic<PeerState> state = PeerState::kAlive;
    std::atomic<Clock::time_point> heard = Clock::now();
  };

  Peer& at(int peer) {
    OF_CHECK_AS(kValue, peer >= 0 && peer < size(), "there is no rank ", peer, " in a job of ",
                size());
    return peers_[peer];
  }

  template <class Change>
  void announce(const Change& change) {
    {
      const std::lock_guard lock(mutex_);
      change();
      ++changes_;
    }
    changed_.notify_all();
  }

  template <class Work>
  void for_each_connected(const Work& work) {
    for (Peer& peer : peers_) {
      const std::lock_guard lock(peer.connection_mutex);
      if (peer.connection.socket()) work(peer);
    }
  }

  void run() {
    try {
      // The handshake may have read past its own last message.
      for_each_connected([&](Peer& peer) { exchange(peer); });
      while (!closing_) {
        for_each_connected([](Peer& peer) { send_heartbeat(peer.connection); });
        const Deadline next_heartbeat = deadline_after(kHeartbeatInterval);
        while (!closing_ && Clock::now() < next_heartbeat) turn(next_heartbeat);
      }
      hang_up();
    } catch (const std::exception&) {
      // Out of memory. Both sides must learn that messages were lost.
      for_each_connected([&](Peer& peer) { disconnect(peer, PeerState::kDied); });
    }
  }

  static void send_heartbeat(Connection& connection) {
    tolerate_full_peer(connection.socket());
    if (!connection.has_unsent()) connection.send(make_letter(wire::Letter::HEARTBEAT));
  }

  void turn(Deadline deadline) {
    requests_.clear();
    for (Peer& peer : peers_) {
      const std::lock_guard lock(peer.connection_mutex);
      requests_.push_back(peer.connection.poll_request());
    }
    requests_.push_back({doorbell_.descriptor(), POLLIN, 0});
    if (!poll_until(requests_, deadline)) return;
    if (requests_.back().revents != 0) doorbell_.clear();
    for (size_t i = 0; i < peers_.size(); ++i) {
      if (requests_[i].revents == 0) continue;
      const std::lock_guard lock(peers_[i].connection_mutex);
      exchange(peers_[i]);
    }
  }

  // The caller holds the peer's connection mutex, here and in disconnect().
  void exchange(Peer& peer) {
    peer.connection.flush();
    if (peer.connection.receive()) peer.heard = Clock::now();
    wire::Letter letter;
    while (peer.connection.next(letter)) {
      if (letter.kind() == wire::Letter::GOODBYE) return disconnect(peer, PeerState::kExited);
      if (letter.kind() != wire::Letter::MESSAGE) continue;
      announce([&] { peer.mailbox[letter.key()].push_back(std::move(*letter.mutable_payload())); });
    }
    if (peer.connection.ended()) disconnect(peer, PeerState::kDied);
  }

  void disconnect(Peer& peer, PeerState state) {
    peer.connection = {};
    // A peer that hangs up in answer to our goodbye has not died.
    if (!closing_) announce([&] { peer.state = state; });
  }

  // Closing a socket that has unread input discards its unsent output, so each stays open until the
  // peer's machine has everything.
  void hang_up() {
    if (goodbye_) {
      for_each_connected(
          [](Peer& peer) { peer.connection.send(make_letter(wire::Letter::GOODBYE)); });
    }
    const Deadline deadline = deadline_after(kClosingTime);
    while (true) {
      bool waiting = false;
      for_each_connected([&](Peer& peer) {
        const bool done = !peer.connection.has_unsent() && is_delivered(peer.connection.socket());
        if (done || Clock::now() >= deadline) {
          peer.connection = {};
        } else {
          waiting = true;
        }
      });
      if (!waiting) return;
      turn(deadline_after(2ms));
    }
  }

  const int rank_;
  const std::string local_address_;
  ForkDetector process_;
  std::vector<Peer> peers_;

  std::mutex mutex_;  // taken after a connection's mutex, never before
  std::condition_variable changed_;
  std::atomic<uint64_t> changes_ = 0;

  std::once_flag closed_;
  bool goodbye_ = false;  // written before closing_
  std::atomic<bool> closing_ = false;
  Doorbell doorbell_;
  std::vector<pollfd> requests_;  // the thread's own
  std::thread thread_;
};

}  // namespace

std::shared_ptr<Mesh> make_tcp_mesh(int rank, std::vector<Connection> connections,
                                    std::string local_address) {
  // A forked child leaves its copy alone: the threads that it refers to do not exist there.
  return {new TcpMesh(rank, std::move(connections), std::move(local_address)), [](TcpMesh* mesh) {
            if (!mesh->forked()) delete mesh;
          }};
}

std::shared_ptr<Mesh> Mesh::alone() {
  return make_tcp_mesh(0, std::vector<Connection>(1), "127.0.0.1");
}

}  // namespace oneflow::comm
