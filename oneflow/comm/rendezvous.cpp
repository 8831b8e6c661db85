// How the ranks of a job become a mesh.
//
// 1. Each rank listens on a free port, and adds itself to a list in the store.
// 2. Rank 0 checks the list. It seals the store, so that a rank that goes on to another rendezvous
//    cannot come back to this one, and publishes the roster or what is wrong.
// 3. Each rank admits the lower ranks and then dials the higher ones.
// 4. All report to rank 0, which lets them go. Nobody needs the store after that.
//
// The first rank to fail in the last two steps leaves the reason in the store for the others.

#include <algorithm>
#include <map>

#include "oneflow/comm/handshake.h"
#include "oneflow/comm/messages.pb.h"
#include "oneflow/comm/rank_names.h"
#include "oneflow/comm/store.h"
#include "oneflow/comm/tcp_mesh.h"

namespace oneflow::comm {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

// Ranks that all came in time get at least this long to connect.
constexpr auto kConnectingTime = 10s;
constexpr size_t kRanksShown = 16;

template <class Condition>
std::vector<int> ranks_where(int count, const Condition& condition) {
  std::vector<int> ranks;
  for (int rank = 0; rank < count; ++rank) {
    if (condition(rank)) ranks.push_back(rank);
  }
  return ranks;
}

constexpr const char* kForeignEntry = "the store holds something that no rank wrote";

template <class Message>
Message parse(const std::string& bytes) {
  Message message;
  OF_CHECK(message.ParseFromString(bytes), kForeignEntry);
  return message;
}

class Rendezvous {
 public:
  Rendezvous(StoreClient& store, int rank, int size, milliseconds timeout)
      : store_(store),
        rank_(rank),
        size_(size),
        timeout_(timeout),
        deadline_(deadline_after(timeout)),
        gate_({store.local_address(), 0}, store.token()),
        connections_(size) {}

  std::shared_ptr<Mesh> run() {
    sign_in();
    const wire::Roster roster = rank_ == 0 ? publish_roster() : await_roster();
    check_roster(roster);
    deadline_ = std::max(deadline_, deadline_after(kConnectingTime));
    std::shared_ptr<Mesh> mesh;
    try {
      admit_lower_ranks();
      for (int peer = rank_ + 1; peer < size_; ++peer) dial_rank(roster.members(peer));
      mesh = make_tcp_mesh(rank_, std::move(connections_), store_.local_address());
      leave_together(*mesh);
    } catch (const Error& error) {
      fail(ErrorKind::kRuntime, first_failure(error.what()));
    }
    return mesh;
  }

 private:
  void sign_in() {
    self_.set_rank(rank_);
    self_.set_size(size_);
    self_.set_host(gate_.endpoint().host);
    self_.set_port(gate_.endpoint().port);
    store_.set(concat("member/", store_.add("members", 1)), self_.SerializeAsString());
  }

  // Reads the list until it is complete or wrong, or the time is up.
  wire::Roster read_list() {
    wire::Roster roster;
    std::map<int, wire::Member> members;
    while (std::ssize(members) < size_ && roster.error().empty()) {
      const auto entry = store_.get(concat("member/", members.size() + 1), time_until(deadline_));
      if (!entry) {
        const auto missing = ranks_where(size_, [&](int rank) { return !members.contains(rank); });
        roster.set_error(concat(name_ranks(missing, kRanksShown), " of ", size_,
                                " did not join within ", in_seconds(timeout_), " s"));
        break;
      }
      const auto member = parse<wire::Member>(*entry);
      const auto [known, is_new] = members.emplace(member.rank(), member);
      if (member.size() != size_) {
        roster.set_error(describe_sizes(member));
      } else if (member.rank() < 0 || member.rank() >= size_) {
        roster.set_error(kForeignEntry);
      } else if (!is_new) {
        roster.set_error(describe_clash(known->second, member));
      }
    }
    for (const auto& [rank, member] : members) *roster.add_members() = member;
    return roster;
  }

  std::string describe_sizes(const wire::Member& other) const {
    return concat("the ranks disagree on the world size: rank ", rank_, " has ", size_,
                  " and rank ", other.rank(), " has ", other.size());
  }

  static std::string describe_clash(const wire::Member& first, const wire::Member& second) {
    return concat("two processes claim rank ", first.rank(), ", on ", first.host(), " and on ",
                  second.host());
  }

  wire::Roster publish_roster() {
    wire::Roster roster = read_list();
    // After an error the store stays open for a while, to tell the ranks that come a little later.
    if (roster.error().empty()) store_.seal();
    store_.set("roster", roster.SerializeAsString());
    return roster;
  }

  wire::Roster await_roster() {
    auto published = store_.get("roster", time_until(deadline_));
    if (!published) {
      wire::Roster list = read_list();
      if (!list.error().empty()) return list;
      published = store_.get("roster", kConnectingTime);
    }
    OF_CHECK(published, "rank 0 joined but has stopped answering");
    return parse<wire::Roster>(*published);
  }

  // A process that comes after the list was complete is not on the roster.
  void check_roster(const wire::Roster& roster) const {
    OF_CHECK(roster.error().empty(), roster.error());
    OF_CHECK(roster.members_size() > 0, kForeignEntry);
    OF_CHECK(roster.members_size() == size_, describe_sizes(roster.members(0)));
    for (int rank = 0; rank < size_; ++rank) {
      OF_CHECK(roster.members(rank).rank() == rank, kForeignEntry);
    }
    const wire::Member& listed = roster.members(rank_);
    OF_CHECK(listed.host() == self_.host() && listed.port() == self_.port(),
             describe_clash(listed, self_));
  }

  void admit_lower_ranks() {
    const auto absent = [&] {
      return ranks_where(rank_, [&](int rank) { return !connections_[rank].socket(); });
    };
    const auto admit = [&](Deadline near) {
      while (!absent().empty() && Deadline::clock::now() < near) {
        std::vector<pollfd> requests;
        gate_.add_poll_requests(requests);
        poll_until(requests, near);
        for (auto& [connection, rank] : gate_.admit()) {
          if (rank >= 0 && rank < rank_) connections_[rank] = std::move(connection);
        }
      }
      return absent().empty();
    };
    while (!wait_interruptibly(deadline_after(200ms), admit)) {
      const auto failure = store_.get("failure", 0ms);
      OF_CHECK(!failure, *failure);
      OF_CHECK(Deadline::clock::now() < deadline_, name_ranks(absent(), kRanksShown),
               " joined but did not connect to rank ", rank_, " at ", gate_.endpoint());
    }
    gate_.close();
  }

  // A second and third attempt get past a gate that strangers are crowding.
  void dial_rank(const wire::Member& peer) {
    for (int attempt = 1; !connections_[peer.rank()].socket(); ++attempt) {
      try {
        connections_[peer.rank()] =
            dial({peer.host(), peer.port()}, store_.token(), rank_, deadline_);
      } catch (const Unreachable& error) {
        OF_CHECK(attempt < 3, "rank ", peer.rank(),
                 " joined, but has died or is cut off from rank ", rank_, ": ", error.what());
      }
    }
  }

  void leave_together(Mesh& mesh) const {
    if (rank_ != 0) {
      mesh.post(0, kReady, {});
      await_ready(mesh, {0});
      return;
    }
    const std::vector<int> others = ranks_where(size_, [](int rank) { return rank != 0; });
    await_ready(mesh, others);
    for (const int peer : others) mesh.post(peer, kReady, {});
  }

  void await_ready(Mesh& mesh, std::vector<int> peers) const {
    const auto all_ready = [&] {
      std::erase_if(peers, [&](int peer) {
        // The state comes first: by the time it changes, all of the peer's messages are here.
        const bool alive = mesh.state(peer) == PeerState::kAlive;
        if (mesh.take(peer, kReady)) return true;
        OF_CHECK(alive, "rank ", peer, " left while the ranks were connecting");
        return false;
      });
      return peers.empty();
    };
    const auto wait = [&](Deadline near) { return mesh.wait_until(near, all_ready); };
    OF_CHECK(wait_interruptibly(deadline_, wait), name_ranks(peers, kRanksShown),
             " joined but did not finish connecting");
  }

  std::string first_failure(const std::string& own) {
    try {
      if (store_.add("failures", 1) == 1) store_.set("failure", own);
      return store_.get("failure", 1s).value_or(own);
    } catch (const Error&) {
      return own;
    }
  }

  static constexpr const char* kReady = "rendezvous/ready";

  StoreClient& store_;
  const int rank_;
  const int size_;
  const milliseconds timeout_;
  Deadline deadline_;
  Gate gate_;
  wire::Member self_;
  std::vector<Connection> connections_;
};

}  // namespace

std::shared_ptr<Mesh> Mesh::connect(StoreClient& store, int rank, int size, milliseconds timeout) {
  OF_CHECK_AS(kValue, rank >= 0 && rank < size, "there is no rank ", rank, " in a job of ", size);
  OF_CHECK_AS(kValue, static_cast<size_t>(size) < StoreLimits::kKeys / 2, "a job of ", size,
              " ranks is too large");
  return Rendezvous(store, rank, size, timeout).run();
}

}  // namespace oneflow::comm
