#include "oneflow/comm/store.h"

#include <fcntl.h>

#include <future>
#include <iomanip>
#include <limits>

#include "oneflow/comm/handshake.h"
#include "oneflow/comm/hmac.h"
#include "test/cpp/raw_peer.h"

namespace oneflow::comm {
namespace {

using namespace std::chrono_literals;

std::string hex(const std::string& bytes) {
  std::ostringstream text;
  for (const unsigned char byte : bytes) {
    text << std::hex << std::setw(2) << std::setfill('0') << int{byte};
  }
  return text.str();
}

// The expected values come from Python's hmac module.
TEST(Hmac, MatchesAnIndependentImplementation) {
  EXPECT_EQ(hex(hmac_sha256("", "")),
            "b613679a0814d9ec772f95d778c35fc5ff1697c493715653c6c712144292c5ad");
  EXPECT_EQ(hex(hmac_sha256(std::string(64, 'k'), std::string(55, 'm'))),
            "6d801b7bd389318c9618b37fb94c6ae3eaf1d2701f58706fe8e8342188f228fe");
  EXPECT_EQ(hex(hmac_sha256(std::string(65, '\xfe'), std::string(56, '\x80'))),
            "da92733a0b66753889576befe19922c9834dc825f98d132f8410a541bf27062a");
}

class Store : public testing::Test {
 protected:
  StoreClient connect(const std::string& token = kToken) const {
    return {server_.endpoint(), token, kPatience};
  }
  Connection connect_as_member() const {
    return dial(server_.endpoint(), kToken, 0, deadline_after(kPatience));
  }
  void expect_working() const {
    StoreClient client = connect();
    client.set("probe", "answer");
    EXPECT_EQ(client.get("probe", 0ms), "answer");
  }

  StoreServer server_{{"127.0.0.1", 0}, kToken};
};

TEST_F(Store, SharesBinaryValuesBetweenClients) {
  const std::string key("k\0\xff", 3);
  const std::string value(StoreLimits::kValueBytes, '\x80');
  connect().set(key, value);
  connect().set("empty", "");
  EXPECT_EQ(connect().get(key, 0ms), value);
  EXPECT_EQ(connect().get("empty", 0ms), "");
}

TEST_F(Store, GetWaitsForTheKeyOrTheTimeout) {
  auto waiter = std::async([&] { return connect().get("late", kPatience); });
  StoreClient client = connect();
  EXPECT_EQ(client.get("late", 50ms), std::nullopt);
  client.set("late", "here");
  EXPECT_EQ(waiter.get(), "here");
}

TEST_F(Store, AddIsAtomic) {
  const auto count = [&] {
    StoreClient client = connect();
    for (int i = 0; i < 50; ++i) client.add("count", 2);
  };
  for (auto& adder : std::array{std::async(count), std::async(count), std::async(count)}) {
    adder.wait();
  }
  EXPECT_EQ(connect().add("count", -1), 299);
}

TEST_F(Store, AddRefusesTextAndOverflow) {
  StoreClient client = connect();
  client.set("text", "12 monkeys");
  EXPECT_THAT([&] { client.add("text", 1); }, throws("not a number"));
  client.add("large", std::numeric_limits<int64_t>::max());
  EXPECT_THAT([&] { client.add("large", 1); }, throws("overflows"));
  EXPECT_EQ(client.add("large", 0), std::numeric_limits<int64_t>::max());
}

TEST_F(Store, IsBoundedInBytes) {
  StoreClient client = connect();
  const std::string value(StoreLimits::kValueBytes, 'v');
  EXPECT_THAT([&] { client.set("key", value + 'v'); }, throws("limit"));
  EXPECT_THAT([&] { client.set(std::string(StoreLimits::kKeyBytes + 1, 'k'), ""); },
              throws("limit"));
  for (size_t i = 1; i < StoreLimits::kTotalBytes / value.size(); ++i) client.set(concat(i), value);
  EXPECT_THAT([&] { client.set("more", value); }, throws("full"));
  client.set("1", "");
  client.set("more", value);
}

TEST_F(Store, IsBoundedInKeys) {
  StoreClient client = connect();
  for (size_t i = 0; i < StoreLimits::kKeys; ++i) client.set(std::to_string(i), "");
  EXPECT_THAT([&] { client.add("more", 1); }, throws("full"));
  client.set("0", "changed");
}

TEST_F(Store, TellsAPeerThatItsTokenIsWrong) {
  EXPECT_THAT([&] { connect("another token"); }, throws("ONEFLOW_JOB_TOKEN"));
  EXPECT_THAT([&] { connect(""); }, throws("different token"));
  expect_working();
}

TEST_F(Store, DropsStrangersThatSendAnythingButAProof) {
  const std::string set_request = frame("\x08\x01\x12\x01k\x1a\x01v");
  for (const std::string& bytes :
       {std::string("GET / HTTP/1.1\r\n\r\n"), std::string(4096, '\0'), frame("\xff\xff\xff"),
        frame_header(0xffffffff), frame_header(Connection::kStrangerLimit + 1), set_request}) {
    const Descriptor stranger = connect_raw(server_.endpoint());
    write_raw(stranger, bytes);
    EXPECT_TRUE(is_dropped(stranger)) << hex(bytes.substr(0, 16));
  }
  EXPECT_EQ(connect().get("k", 0ms), std::nullopt);

  // The same request is valid from a member.
  const Connection member = connect_as_member();
  write_raw(member.socket(), set_request);
  EXPECT_EQ(connect().get("k", kPatience), "v");
}

TEST_F(Store, DropsMembersThatBreakTheProtocol) {
  const std::string long_get = frame("\x08\x02\x12\x01k\x20\xfe\xff\x7f");
  for (const std::string& bytes :
       {frame_header(StoreLimits::kMessageBytes + 1), frame("\xff\xff\xff"), long_get + long_get}) {
    const Connection member = connect_as_member();
    write_raw(member.socket(), bytes);
    EXPECT_TRUE(is_dropped(member.socket())) << hex(bytes);
  }
  expect_working();
}

TEST_F(Store, SilentAndSlowStrangersKeepNobodyOut) {
  std::vector<Descriptor> strangers;
  for (int i = 0; i < 300; ++i) {
    strangers.push_back(connect_raw(server_.endpoint()));
    if (i % 2 == 1) write_raw(strangers.back(), frame_header(100) + "a start");
  }
  expect_working();
  EXPECT_TRUE(is_dropped(strangers.front()));
}

TEST_F(Store, ListensOnlyOnItsOwnAddress) {
  const int port = server_.endpoint().port;
  EXPECT_EQ(local_endpoint(listen_on({"127.0.0.2", port})).port, port);
  EXPECT_THAT([&] { listen_on({"127.0.0.1", port}); }, throws("in use"));
  EXPECT_THAT([] { StoreServer({"0.0.0.0", 0}, kToken); }, throws("every interface"));
}

TEST_F(Store, SealingFreesThePortAndKeepsTheClients) {
  StoreClient client = connect();
  client.seal();
  EXPECT_THROW(connect(), Unreachable);
  const StoreServer successor(server_.endpoint(), kToken);
  client.set("key", "old store");
  EXPECT_EQ(connect().get("key", 0ms), std::nullopt);
}

TEST_F(Store, AWaitingClientLearnsThatTheServerHasGone) {
  StoreClient client = connect();
  auto waiter = std::async([&] { client.get("never", kPatience); });
  server_.close(0ms);
  EXPECT_THAT([&] { waiter.get(); }, throws("has closed the connection"));
}

TEST(StoreAddresses, NamesAndIpv6Work) {
  for (const char* host : {"localhost", "::1"}) {
    std::optional<StoreServer> server;
    try {
      server.emplace(Endpoint{host, 0}, kToken);
    } catch (const Error& error) {
      ASSERT_STREQ(host, "::1") << error.what();
      GTEST_SKIP() << "this machine has no IPv6 loopback address";
    }
    StoreClient client({host, server->endpoint().port}, kToken, kPatience);
    EXPECT_EQ(client.add("count", 3), 3);
    EXPECT_EQ(client.local_address(), server->endpoint().host);
  }
}

TEST(StoreAddresses, AnotherProgramOnThePortIsNamedAsSuch) {
  const Descriptor listener = listen_on({"127.0.0.1", 0});
  const Endpoint endpoint = local_endpoint(listener);
  auto client = std::async([&] { StoreClient(endpoint, kToken, kPatience); });
  pollfd readable{listener.get(), POLLIN, 0};
  ASSERT_TRUE(poll_until({&readable, 1}, deadline_after(kPatience)));
  const Descriptor accepted = accept_from(listener);
  write_raw(accepted, "220 mail service ready\r\n");
  EXPECT_THAT([&] { client.get(); }, throws("another program"));
  EXPECT_THAT([&] { StoreClient(endpoint, kToken, 50ms); }, throws("does not answer"));
}

TEST(Sockets, AreClosedOnExec) {
  const Descriptor listener = listen_on({"127.0.0.1", 0});
  const Descriptor caller = connect_raw(local_endpoint(listener));
  pollfd readable{listener.get(), POLLIN, 0};
  ASSERT_TRUE(poll_until({&readable, 1}, deadline_after(kPatience)));
  const Descriptor accepted = accept_from(listener);
  for (const int number : {listener.get(), caller.get(), accepted.get()}) {
    EXPECT_EQ(fcntl(number, F_GETFD), FD_CLOEXEC);
  }
}

}  // namespace
}  // namespace oneflow::comm
