#include "src/distributed/lockstep.h"

#include <algorithm>
#include <set>

#include "privacy/base/text.h"
#include "src/compat/interception.h"

namespace shoal::detail {
namespace {

// The first two order the ranks by how far they have come.
enum TurnWord : std::size_t { kPassWord, kTurnWord, kKindWord, kUnitWord };

constexpr std::int64_t kFinished = INT64_MAX;

}  // namespace

void Lockstep::begin_pass() {
  ++pass_;
  turns_in_pass_ = 0;
}

// Only the ranks that are furthest behind are served. So all go through their n-th passes together,
// and share the collectives wherever those passes are alike.
bool Lockstep::round(const Need* own, const std::function<void()>& collective) {
  const Words said = own == nullptr ? Words{kFinished}
                                    : Words{pass_, turns_in_pass_, own->kind,
                                            static_cast<std::int64_t>(own->unit)};
  const Meeting meeting = Communicator(group_).meet("a pass of a sharded model", said, nullptr);
  const Words last = std::ranges::min(meeting.words);
  if (last[kPassWord] == kFinished) {
    return true;
  }
  std::set<Need> granted;
  for (const Words& words : meeting.words) {
    if (words[kPassWord] == last[kPassWord] && words[kTurnWord] == last[kTurnWord]) {
      granted.insert(
          {static_cast<Need::Kind>(words[kKindWord]), static_cast<std::size_t>(words[kUnitWord])});
    }
  }
  for (const Need need : granted) {
    if (own != nullptr && need == *own) {
      collective();
    } else {
      fill_(need);
    }
  }
  return own != nullptr && granted.contains(*own);
}

void Lockstep::wait_for(const Need* own, const std::function<void()>& collective) {
  const compat::NoInterception unseen;
  const auto lose_the_others = [&](const std::string& cause) {
    Communicator(group_).give_up(cause);
    Communicator(world_).give_up(cause);
  };
  try {
    while (!round(own, collective)) {
    }
  } catch (const DistributedError& error) {
    lose_the_others(error.what());
    throw;
  } catch (...) {
    // The others are inside a collective, which no other may answer.
    lose_the_others(
        text("rank ", world_.rank(),
             " failed in the middle of an exchange with the others. Restart all ranks"));
    throw;
  }
}

void Lockstep::take_turn(Need need, const std::function<void()>& collective) {
  wait_for(&need, collective);
  ++turns_in_pass_;
}

void Lockstep::finish() {
  wait_for(nullptr, nullptr);
}

}  // namespace shoal::detail
