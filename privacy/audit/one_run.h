#pragma once

#include <cstdint>

namespace shoal::detail {

// An attack's record on canaries that were each included by a fair coin.
struct GuessRecord {
  std::int64_t canaries = 0;
  std::int64_t guesses = 0;
  std::int64_t correct = 0;
};

// Bounds the chance that an (epsilon, delta)-private run lets an attack do this well.
double one_run_p_value(const GuessRecord& record, double epsilon, double delta);

// The largest epsilon whose p-value is at most `level`, rounded down; or 0.
double one_run_lower_bound(const GuessRecord& record, double delta, double level);

}  // namespace shoal::detail
