#include "oneflow/comm/mesh.h"

#include <future>
#include <thread>

#include "oneflow/comm/store.h"
#include "oneflow/comm/tcp_mesh.h"
#include "test/cpp/raw_peer.h"

namespace oneflow::comm {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using Joining = std::future<std::shared_ptr<Mesh>>;

std::string receive(Mesh& mesh, int peer, const std::string& key) {
  mesh.wait_until(deadline_after(kPatience), [&] { return mesh.has(peer, key); });
  return mesh.take(peer, key).value_or("nothing came");
}

PeerState final_state(Mesh& mesh, int peer) {
  mesh.wait_until(deadline_after(kPatience), [&] { return mesh.state(peer) != PeerState::kAlive; });
  return mesh.state(peer);
}

class MeshTest : public testing::Test {
 protected:
  Joining join(int rank, int size, milliseconds timeout = kPatience) const {
    return std::async([=, store = StoreClient(server_.endpoint(), kToken, kPatience)]() mutable {
      return Mesh::connect(store, rank, size, timeout);
    });
  }

  std::vector<std::shared_ptr<Mesh>> connect_all(int size) const {
    // Highest first, because rank 0 seals the store.
    std::vector<Joining> joining(size);
    for (int rank = size - 1; rank >= 0; --rank) joining[rank] = join(rank, size);
    std::vector<std::shared_ptr<Mesh>> meshes(size);
    for (int rank = 0; rank < size; ++rank) meshes[rank] = joining[rank].get();
    return meshes;
  }

  // Waits for the first rank to sign in, and returns where it listens. Its port is the last field
  // of the entry: a tag byte, and the number in groups of seven bits.
  Endpoint first_listener() {
    const std::string entry = observer_.get("member/1", kPatience).value_or("");
    const std::string host = "127.0.0.1";
    int port = 0;
    for (size_t i = entry.size() - 1; i > entry.find(host) + host.size(); --i) {
      port = port << 7 | (entry[i] & 0x7f);
    }
    return {host, port};
  }

  StoreServer server_{{"127.0.0.1", 0}, kToken};
  StoreClient observer_{server_.endpoint(), kToken, kPatience};
};

TEST_F(MeshTest, EveryPairExchangesMessagesInOrder) {
  const auto meshes = connect_all(5);
  for (const auto& mesh : meshes) {
    for (int i = 0; i < 100; ++i) mesh->post(i % 5, "key", concat(mesh->rank(), ':', i / 5));
  }
  for (const auto& mesh : meshes) {
    for (int i = 0; i < 100; ++i)
      ASSERT_EQ(receive(*mesh, i % 5, "key"), concat(i % 5, ':', i / 5));
    EXPECT_EQ(mesh->take(0, "key"), std::nullopt);
  }
}

TEST_F(MeshTest, ThreadsMayPostAtOnce) {
  const auto meshes = connect_all(2);
  const auto payload = [](int i) { return std::string(i * 997, static_cast<char>(i)); };
  const auto send = [&](const char* key) {
    for (int i = 0; i < 100; ++i) meshes[0]->post(1, key, payload(i));
  };
  const std::jthread first(send, "a");
  const std::jthread second(send, "b");
  for (int i = 0; i < 100; ++i) {
    ASSERT_EQ(receive(*meshes[1], 0, "b"), payload(i));
    ASSERT_EQ(receive(*meshes[1], 0, "a"), payload(i));
  }
}

TEST_F(MeshTest, WhatWasQueuedArrivesBeforeTheGoodbye) {
  const auto meshes = connect_all(2);
  const std::string large(16 << 20, 'x');
  meshes[0]->post(1, "large", large);
  meshes[0]->close(true);
  EXPECT_EQ(final_state(*meshes[1], 0), PeerState::kExited);
  EXPECT_TRUE(meshes[1]->take(0, "large") == large);
  EXPECT_EQ(meshes[0]->state(1), PeerState::kAlive);
}

TEST_F(MeshTest, APeerThatLeavesWithoutAGoodbyeHasDied) {
  auto meshes = connect_all(3);
  meshes[1]->post(0, "last", "words");
  meshes[1].reset();
  EXPECT_EQ(final_state(*meshes[0], 1), PeerState::kDied);
  EXPECT_EQ(final_state(*meshes[2], 1), PeerState::kDied);
  EXPECT_EQ(meshes[0]->take(1, "last"), "words");
  meshes[0]->post(1, "key", "lost");
  meshes[0]->post(2, "key", "delivered");
  EXPECT_EQ(receive(*meshes[2], 0, "key"), "delivered");
}

TEST_F(MeshTest, HeartbeatsBreakTheSilence) {
  const auto meshes = connect_all(2);
  const Deadline start = deadline_after(100ms);
  const auto heard = [&] { return Mesh::Clock::now() - meshes[0]->silence(1) > start; };
  for (int i = 0; i < 400 && !heard(); ++i) std::this_thread::sleep_for(50ms);
  EXPECT_TRUE(heard());
}

TEST_F(MeshTest, MissingRanksAreNamedToAll) {
  Joining patient = join(2, 4);
  first_listener();
  EXPECT_THAT([&] { join(0, 4, 100ms).get(); }, throws("ranks 1, 3 of 4 did not join"));
  EXPECT_THAT([&] { patient.get(); }, throws("ranks 1, 3 of 4 did not join"));
}

TEST_F(MeshTest, ARankThatGivesUpFirstNamesTheMissingToo) {
  EXPECT_THAT([&] { join(1, 3, 50ms).get(); }, throws("ranks 0, 2 of 3 did not join"));
}

TEST_F(MeshTest, DisagreementOnTheSizeIsReportedToAll) {
  for (Joining& rank : std::array{join(1, 3), join(0, 2)}) {
    EXPECT_THAT([&] { rank.get(); }, throws("world size: rank 0 has 2 and rank 1 has 3"));
  }
}

TEST_F(MeshTest, ARankClaimedTwiceIsReportedToAll) {
  for (Joining& rank : std::array{join(1, 3), join(1, 3), join(0, 3)}) {
    EXPECT_THAT([&] { rank.get(); }, throws("two processes claim rank 1"));
  }
}

TEST_F(MeshTest, AMemberWithARankOutsideTheJobIsRefused) {
  observer_.add("members", 1);
  observer_.set("member/1", "\x08\x07\x10\x02");  // rank 7 of 2
  EXPECT_THAT([&] { join(0, 2).get(); }, throws("something that no rank wrote"));
}

TEST_F(MeshTest, AnEmptyRosterIsRefused) {
  observer_.set("roster", "");
  EXPECT_THAT([&] { join(1, 2).get(); }, throws("something that no rank wrote"));
}

TEST_F(MeshTest, ARankThatSignsInAndLeavesIsNamedToAll) {
  EXPECT_THROW(join(1, 3, 0ms).get(), Error);
  for (Joining& rank : std::array{join(2, 3), join(0, 3)}) {
    EXPECT_THAT([&] { rank.get(); }, throws("rank 1 joined, but has died"));
  }
}

TEST_F(MeshTest, TheListenerIgnoresStrangersAndThenCloses) {
  Joining second = join(1, 2);
  const Endpoint listener = first_listener();
  const Descriptor silent = connect_raw(listener);
  const Descriptor noisy = connect_raw(listener);
  write_raw(noisy, std::string(1000, '\xff'));
  const auto first = join(0, 2).get();
  const auto mesh = second.get();
  first->post(1, "key", "value");
  EXPECT_EQ(receive(*mesh, 0, "key"), "value");
  EXPECT_TRUE(is_dropped(silent));
  EXPECT_TRUE(is_dropped(noisy));
  EXPECT_THROW(connect_raw(listener), Unreachable);
}

TEST(Mesh, APeerThatSendsGarbageHasDied) {
  for (const std::string& bytes : {frame_header(0xffffffff), frame("\xff\xff\xff")}) {
    const Descriptor listener = listen_on({"127.0.0.1", 0});
    std::vector<Connection> connections(2);
    connections[1] = Connection(connect_raw(local_endpoint(listener)));
    pollfd readable{listener.get(), POLLIN, 0};
    ASSERT_TRUE(poll_until({&readable, 1}, deadline_after(kPatience)));
    const Descriptor peer = accept_from(listener);
    const auto mesh = make_tcp_mesh(0, std::move(connections), "127.0.0.1");
    write_raw(peer, bytes);
    EXPECT_EQ(final_state(*mesh, 1), PeerState::kDied);
  }
}

TEST(Mesh, WaitsEndOnAWakeOrAtTheDeadline) {
  const auto mesh = Mesh::alone();
  std::atomic<bool> flag = false;
  EXPECT_FALSE(mesh->wait_until(deadline_after(10ms), [&] { return flag.load(); }));
  const std::jthread waker([&] {
    std::this_thread::sleep_for(10ms);
    flag = true;
    mesh->wake();
  });
  EXPECT_TRUE(mesh->wait_until(deadline_after(kPatience), [&] { return flag.load(); }));
  EXPECT_THAT([&] { mesh->post(1, "key", ""); }, throws("no rank 1 in a job of 1"));
}

}  // namespace
}  // namespace oneflow::comm
