#include "oneflow/comm/handshake.h"

#include <openssl/crypto.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "oneflow/comm/hmac.h"
#include "oneflow/comm/messages.pb.h"

namespace oneflow::comm {
namespace {

constexpr std::string_view kProtocol = "oneflow/1";
constexpr size_t kNonceBytes = 16;
constexpr size_t kMaxStrangers = 256;
constexpr std::chrono::seconds kStrangerTime(10);

std::string make_nonce() {
  std::string nonce(kNonceBytes, '\0');
  OF_CHECK(getentropy(nonce.data(), nonce.size()) == 0,
           "cannot get random bytes: ", std::strerror(errno));
  return nonce;
}

// The role keeps one side's proof from being replayed as the other's.
std::string make_proof(const std::string& token, std::string_view role, const std::string& nonce,
                       const wire::Answer& answer) {
  return hmac_sha256(token, concat(role, ' ', answer.rank(), ' ', nonce, answer.nonce()));
}

// Takes the same time wherever the two differ.
bool same_proof(const std::string& given, const std::string& expected) {
  return given.size() == expected.size() &&
         CRYPTO_memcmp(given.data(), expected.data(), given.size()) == 0;
}

}  // namespace

Connection dial(const Endpoint& endpoint, const std::string& token, int rank, Deadline deadline) {
  Connection connection(connect_to(endpoint, deadline));
  const auto await = [&](Connection::Message& message) {
    if (connection.await(message, deadline) || connection.garbled()) return;
    throw Unreachable(concat(endpoint, connection.ended()
                                           ? " closed the connection"
                                           : " accepts connections but does not answer"));
  };

  wire::Challenge challenge;
  await(challenge);
  OF_CHECK(!connection.garbled() && challenge.protocol() == kProtocol, endpoint,
           " belongs to another program, or to another version of oneflow");
  wire::Answer answer;
  answer.set_nonce(make_nonce());
  answer.set_rank(rank);
  answer.set_proof(make_proof(token, "caller", challenge.nonce(), answer));
  connection.send(answer);

  wire::Admission admission;
  await(admission);
  OF_CHECK(same_proof(admission.proof(), make_proof(token, "listener", challenge.nonce(), answer)),
           "the job at ", endpoint, " has a different token, or is another job of Slurm or MPI. ",
           "Choose another port if that is somebody else's job, and otherwise set ",
           "ONEFLOW_JOB_TOKEN to the same value for every rank");
  return connection;
}

Gate::Gate(const Endpoint& endpoint, std::string token)
    : token_(std::move(token)),
      listener_(listen_on(endpoint)),
      endpoint_(local_endpoint(listener_)) {}

void Gate::add_poll_requests(std::vector<pollfd>& requests) const {
  // A connection that cannot be accepted would end every poll at once.
  if (!out_of_descriptors_) requests.push_back({listener_.get(), POLLIN, 0});
  for (const Stranger& stranger : strangers_) {
    requests.push_back(stranger.connection.poll_request());
  }
}

std::vector<Gate::Guest> Gate::admit() {
  std::vector<Guest> guests;
  std::deque<Stranger> undecided;
  for (Stranger& stranger : strangers_) {
    if (!examine(stranger, guests)) undecided.push_back(std::move(stranger));
  }
  strangers_ = std::move(undecided);
  if (listener_) accept_strangers();
  return guests;
}

void Gate::close() {
  listener_ = {};
  strangers_.clear();
}

// Newcomers push out the oldest, so silent connections cannot keep a rank out. Taking only a few at
// a time gives each many turns to answer first.
void Gate::accept_strangers() {
  for (size_t i = 0; i < kMaxStrangers / 16; ++i) {
    Descriptor socket = accept_from(listener_);
    out_of_descriptors_ = !socket && (errno == EMFILE || errno == ENFILE);
    const bool crowded = out_of_descriptors_ || (socket && strangers_.size() == kMaxStrangers);
    if (crowded && !strangers_.empty()) strangers_.pop_front();
    if (!socket) return;

    Stranger stranger{Connection(std::move(socket)), make_nonce(), deadline_after(kStrangerTime)};
    wire::Challenge challenge;
    challenge.set_protocol(std::string(kProtocol));
    challenge.set_nonce(stranger.nonce);
    stranger.connection.send(challenge);
    strangers_.push_back(std::move(stranger));
  }
}

bool Gate::examine(Stranger& stranger, std::vector<Guest>& guests) const {
  Connection& connection = stranger.connection;
  connection.receive();
  wire::Answer answer;
  if (!connection.next(answer)) {
    return connection.ended() || Deadline::clock::now() >= stranger.deadline;
  }
  const bool genuine =
      same_proof(answer.proof(), make_proof(token_, "caller", stranger.nonce, answer));
  wire::Admission admission;
  if (genuine) admission.set_proof(make_proof(token_, "listener", stranger.nonce, answer));
  connection.send(admission);
  if (genuine) guests.push_back({std::move(connection), answer.rank()});
  return true;
}

}  // namespace oneflow::comm
