#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "src/distributed/communicator.h"

namespace shoal::detail {

// Keeps ranks in step that need each other's collectives, but make different passes through a
// model. Before each collective they meet, and each says which one it needs. A rank that needs
// another, or none any more, takes part as a filler: it computes nothing, and reads no record.
class Lockstep {
 public:
  struct Need {
    enum Kind : std::int64_t { gather, reduce };
    Kind kind = gather;
    std::size_t unit = 0;

    auto operator<=>(const Need&) const = default;
  };

  // `fill` takes part in a collective that only others need. If `group` is lost, so is `world`.
  Lockstep(World group, World world, std::function<void(Need)> fill)
      : group_(std::move(group)), world_(std::move(world)), fill_(std::move(fill)) {}

  void begin_pass();
  // Fills until it is this need's turn, and then runs `collective`.
  void take_turn(Need need, const std::function<void()>& collective);
  // Fills until every rank has called this.
  void finish();

 private:
  // One meeting, and the collectives that it grants. Returns whether the wait is over.
  bool round(const Need* own, const std::function<void()>& collective);
  void wait_for(const Need* own, const std::function<void()>& collective);

  World group_;
  World world_;
  std::function<void(Need)> fill_;
  std::int64_t pass_ = 0;
  std::int64_t turns_in_pass_ = 0;
};

}  // namespace shoal::detail
