#include "oneflow/comm/agreement.h"

#include <algorithm>

#include "oneflow/comm/group.h"
#include "oneflow/comm/rank_names.h"

namespace oneflow::comm {
namespace {

// The first character of an announcement.
constexpr char kAsksForTurn = 'T';
constexpr char kNeedsNoTurn = '-';

std::string ready_key(const AnnouncedCall& call) { return call.key() + "!ready"; }

}  // namespace

std::string AnnouncedCall::key() const { return channel->key_of(sequence); }

std::vector<int> AnnouncedCall::peers() const {
  std::vector<int> others = channel->ranks;
  others.erase(others.begin() + channel->place);
  return others;
}

void announce(Group& group, const AnnouncedCall& call, bool asks_for_turn) {
  const Channel& channel = *call.channel;
  const std::string key = call.key();
  const char mark = asks_for_turn ? kAsksForTurn : kNeedsNoTurn;
  for (int place = 0; place < std::ssize(channel.ranks); ++place) {
    if (place != channel.place)
      group.mesh().post(channel.ranks[place], key, mark + call.description.announcement(place));
  }
}

bool wait_for_agreement(Group& group, const AnnouncedCall& call, Deadline deadline) {
  Mesh& mesh = group.mesh();
  const Channel& channel = *call.channel;
  const CallDescription& own = call.description;
  const std::string key = call.key();
  std::vector<int> missing;
  for (int place = 0; place < std::ssize(channel.ranks); ++place) {
    if (place != channel.place) missing.push_back(place);
  }
  bool asked = false;
  std::optional<std::string> problem;
  const auto has_answered = [&](int place) {
    const int peer = channel.ranks[place];
    // Asked first: all that a peer sent has arrived by the time it is seen to have gone.
    const std::optional<std::string> absence = group.absence_of(peer);
    const std::optional<std::string> theirs = mesh.take(peer, key);
    if (!theirs) {
      if (absence && !problem) problem = concat(*absence, " without calling ", own.text);
      return false;
    }
    asked = asked || theirs->starts_with(kAsksForTurn);
    if (!problem) problem = own.disagreement(theirs->substr(1), place, mesh.rank(), peer);
    return true;
  };
  const bool settled = mesh.wait_until(deadline, [&] {
    std::erase_if(missing, has_answered);
    return missing.empty() || problem || group.failure();
  });
  if (!settled) {
    for (int& place : missing) place = channel.ranks[place];
    problem = concat(name_ranks(missing), " did not call ", own.text, " within ",
                     group.describe_timeout());
  }
  if (problem || group.failure()) group.fail_with(problem.value_or(""));
  return asked;
}

void wait_until_all_ready(Group& group, const AnnouncedCall& call, Deadline deadline) {
  Mesh& mesh = group.mesh();
  const std::string key = ready_key(call);
  std::vector<int> missing = call.peers();
  for (const int peer : missing) mesh.post(peer, key, "");
  mesh.wait_until(deadline, [&] {
    std::erase_if(missing, [&](int peer) { return mesh.take(peer, key).has_value(); });
    return missing.empty() || group.failure();
  });
  if (missing.empty()) return;
  group.fail_with(
      group.explain(call.description.text,
                    concat(name_ranks(missing), " did not finish the work before it within ",
                           group.describe_timeout())));
}

bool is_peer_ready(Group& group, const AnnouncedCall& call) {
  return std::ranges::any_of(call.peers(),
                             [&](int peer) { return group.mesh().has(peer, ready_key(call)); });
}

}  // namespace oneflow::comm
