#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <tuple>
#include <utility>

#include "privacy/accounting/figures.h"
#include "privacy/audit/one_run.h"
#include "privacy/audit/readers.h"
#include "privacy/audit/tail_bounds.h"
#include "privacy/base/memory.h"
#include "privacy/base/require.h"
#include "privacy/random/stream.h"
#include "shoal/privacy/audit.h"

namespace shoal {
namespace {

using detail::require;

// A way to guess from the two ends of the ranking, and its share of the chance of error.
struct Attack {
  bool guesses_top;
  bool guesses_bottom;
  // For scores such as losses, which are lower for included canaries.
  bool reversed;
  double share;
};

constexpr std::array<Attack, 4> kAttacks{{
    {true, true, false, 0.6},
    {true, false, false, 0.25},
    {false, true, false, 0.05},
    {true, true, true, 0.1},
}};

// How many canaries to guess at each end. The list depends on their number alone, and is short,
// since each entry weakens all the others. 45% spares a perfect attack the coin's own imbalance.
std::vector<std::int64_t> end_sizes(std::int64_t canaries) {
  constexpr std::int64_t kFewest = 10;
  std::vector<std::int64_t> sizes{canaries / 2};
  if (canaries * 45 / 100 >= kFewest) {
    sizes.push_back(canaries * 45 / 100);
  }
  for (std::int64_t size = canaries / 4; size >= kFewest; size /= 3) {
    sizes.push_back(size);
  }
  return sizes;
}

// Entry k is the number of included canaries among the k lowest scores. Equal scores are put in
// random order: a file's own order may give the answers away.
std::vector<std::int64_t> included_below(std::span<const CanaryScore> canaries) {
  std::vector<CanaryScore> ranked(canaries.begin(), canaries.end());
  std::ranges::sort(ranked, {}, [](const CanaryScore& canary) {
    return std::tuple(canary.score, canary.included);
  });
  detail::RandomStream random(Key::insecure_from_seed(0), 0);
  std::size_t first_equal = 0;
  for (std::size_t i = 1; i < ranked.size(); ++i) {
    if (ranked[i].score == ranked[first_equal].score) {
      std::swap(ranked[i], ranked[first_equal + random.below(i - first_equal + 1)]);
    } else {
      first_equal = i;
    }
  }
  std::vector<std::int64_t> counts(ranked.size() + 1);
  for (std::size_t i = 0; i < ranked.size(); ++i) {
    counts[i + 1] = counts[i] + (ranked[i].included ? 1 : 0);
  }
  return counts;
}

detail::GuessRecord play(const Attack& attack, std::int64_t end_size,
                         const std::vector<std::int64_t>& below) {
  detail::GuessRecord record{.canaries = std::ssize(below) - 1};
  if (attack.guesses_top) {
    record.guesses += end_size;
    record.correct += below.back() - below[record.canaries - end_size];
  }
  if (attack.guesses_bottom) {
    record.guesses += end_size;
    record.correct += end_size - below[end_size];
  }
  if (attack.reversed) {
    record.correct = record.guesses - record.correct;
  }
  return record;
}

void validate(const ScoreAuditOptions& options) {
  require(options.delta >= 0 && options.delta < 1, "delta must be at least 0 and below 1, got ",
          options.delta);
  require(options.confidence > 0 && options.confidence < 1,
          "confidence must be between 0 and 1, such as 0.95, got ", options.confidence);
  const double claimed = options.claimed_epsilon.value_or(0);
  require(std::isfinite(claimed) && claimed >= 0,
          "claimed_epsilon must be finite and at least 0, got ", claimed);
}

// Under a biased coin, an attack that ignores the model would beat the bound's baseline.
void require_fair_coin(std::int64_t canaries, std::int64_t included) {
  require(included > 0 && included < canaries &&
              detail::log_binomial_tail(static_cast<double>(canaries), 0.5,
                                        static_cast<double>(included)) > std::log(1e-4),
          "the bound needs canaries that a fair coin included or left out, but ", included, " of ",
          canaries,
          " are included; pass all the canaries, or equally many of each kind, chosen at random");
}

}  // namespace

ScoreAudit audit_scores(std::span<const CanaryScore> canaries, const ScoreAuditOptions& options) {
  validate(options);
  for (std::size_t i = 0; i < canaries.size(); ++i) {
    require(std::isfinite(canaries[i].score), "scores must be finite, but that of canary ", i,
            " is ", canaries[i].score);
  }
  const std::vector<std::int64_t> below = included_below(canaries);
  ScoreAudit audit{.delta = options.delta,
                   .confidence = options.confidence,
                   .claimed_epsilon = options.claimed_epsilon,
                   .canaries = std::ssize(canaries),
                   .included = below.back()};
  require_fair_coin(audit.canaries, audit.included);

  const std::vector<std::int64_t> sizes = end_sizes(audit.canaries);
  for (const Attack& attack : kAttacks) {
    const double level =
        (1 - options.confidence) * attack.share / static_cast<double>(sizes.size());
    for (const std::int64_t size : sizes) {
      const detail::GuessRecord record = play(attack, size, below);
      const double bound = detail::one_run_lower_bound(record, options.delta, level);
      if (audit.thresholds_tried++ == 0 || bound > audit.epsilon_lower_bound) {
        audit.epsilon_lower_bound = bound;
        audit.guesses = record.guesses;
        audit.correct_guesses = record.correct;
      }
    }
  }
  if (audit.epsilon_lower_bound > options.claimed_epsilon.value_or(HUGE_VAL)) {
    audit.findings.push_back(
        {"claimed_epsilon", detail::text(audit.correct_guesses, " of ", audit.guesses,
                                         " guesses were right, so with confidence ",
                                         audit.confidence, " epsilon is at least ",
                                         accounting::rounded_down(audit.epsilon_lower_bound, 6),
                                         ", above the claimed ", *options.claimed_epsilon)});
  }
  return audit;
}

ScoreAudit audit_scores(const std::filesystem::path& path, const ScoreAuditOptions& options) {
  validate(options);
  detail::LineReader lines(path);
  return detail::explaining_memory(
      [&] { return audit_scores(detail::read_scores(lines), options); },
      [&] { return detail::need_of_file(lines); });
}

}  // namespace shoal
