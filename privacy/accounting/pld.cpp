#include "privacy/accounting/pld.h"

#include <utility>

#include "privacy/accounting/balls_in_bins.h"
#include "privacy/accounting/composition.h"
#include "privacy/accounting/gaussian.h"

namespace shoal::accounting {
namespace {

using Kind = Releases::Kind;

constexpr double kLeastSigma = 1e-6;

StepLoss poisson_loss(double rate, double sigma, Adjacency adjacency, Direction direction) {
  return adjacency == Adjacency::replace_one ? opposed_loss(rate, sigma)
                                             : shifted_loss(rate, sigma, 1, direction);
}

// A record that enters a batch of fixed size displaces another, which doubles its reach.
StepLoss fixed_size_loss(double rate, double sigma, Adjacency adjacency, Direction direction) {
  if (adjacency == Adjacency::add_remove) {
    return shifted_loss(rate, sigma, 2, direction);
  }
  if (adjacency == Adjacency::replace_one) {
    return glued_loss({rate, sigma, 2, 0}, {rate, sigma, 2, 0});
  }
  const MixturePair with{rate, sigma, 2, 1};
  const MixturePair without{rate, sigma, 1, 0};
  return direction == Direction::with_record ? glued_loss(with, without)
                                             : glued_loss(without, with);
}

std::size_t count_of(const Workload& workload, Kind kind) {
  return static_cast<std::size_t>(std::ranges::count(workload.releases, kind, &Releases::kind));
}

double total_of(const std::vector<NoiseStage>& stages) {
  double total = 0;
  for (const NoiseStage& stage : stages) {
    total += static_cast<double>(stage.steps);
  }
  return total;
}

// The neighbour stays the same for a whole run, so each kind of neighbour is a branch, composed on
// its own: both directions, and for truncation both a record fewer and a record more.
class Branches {
 public:
  Branches(const Workload& workload, Adjacency adjacency, double delta, double resolution)
      : adjacency_(adjacency), aim_{delta, resolution} {
    const bool two_sizes =
        adjacency == Adjacency::add_remove && count_of(workload, Kind::truncated) > 0;
    terms_.resize(adjacency == Adjacency::replace_one ? 1 : two_sizes ? 4 : 2);
    aim_.effort = two_sizes ? 0.5 : 1;
    groups_ = static_cast<double>(workload.releases.size() - count_of(workload, Kind::unamplified));
    for (const Releases& releases : workload.releases) {
      releases_ += total_of(releases.stages);
      steps_ += total_of(releases.stages) *
                static_cast<double>(std::max<std::int64_t>(1, releases.steps_of_epoch));
    }
    for (const Releases& releases : workload.releases) {
      add(releases);
    }
    if (mu_ > 0 && !terms_[0].empty()) {
      const StepLoss loss = shifted_loss(1, usable(1 / mu_), 1, Direction::with_record);
      for (std::vector<Term>& terms : terms_) {
        terms.push_back({loss, 1});
      }
    }
  }

  // Without amplification the closed form is exact, and there are no branches.
  std::size_t size() const { return terms_[0].empty() || too_little_noise_ ? 0 : terms_.size(); }
  bool in_range() const { return !too_little_noise_ && !too_much_noise_; }

  Profile profile(std::size_t branch, double delta, double enough) const {
    return compose(terms_[branch], {delta, aim_.resolution, aim_.effort}, enough);
  }

 private:
  static Direction direction_of(std::size_t branch) {
    return branch % 2 == 0 ? Direction::with_record : Direction::without_record;
  }

  // With more noise than this, round-off in the losses would add up to more than the losses.
  double usable(double sigma) {
    const double most = std::min(1e8, 1e11 / std::sqrt(steps_));
    too_little_noise_ = too_little_noise_ || sigma < kLeastSigma;
    too_much_noise_ = too_much_noise_ || sigma > most;
    return std::clamp(sigma, kLeastSigma, most);
  }

  std::vector<NoiseStage> levels_of(const Releases& releases, double most) const {
    const double levels = std::max(1.0, most * aim_.resolution / groups_);
    return merged_stages(releases.stages, static_cast<std::size_t>(levels), Round::down);
  }

  void add(const Releases& releases) {
    switch (releases.kind) {
      case Kind::poisson:
      case Kind::truncated:
      case Kind::fixed_size:
        add_steps(releases);
        return;
      case Kind::balls_in_bins:
        if (adjacency_ != Adjacency::replace_one) {
          add_epochs(releases);
          return;
        }
        break;
      case Kind::unamplified:
        break;
    }
    mu_ = std::hypot(mu_, releases.mu(adjacency_));
  }

  void add_steps(const Releases& releases) {
    // Longer runs need longer transforms, and so can afford fewer of them.
    const double most = std::clamp(4e4 * aim_.effort / std::sqrt(releases_), 32.0, 512.0);
    for (const auto& [noise, count] : levels_of(releases, most)) {
      const double sigma = usable(noise);
      for (std::size_t branch = 0; branch < terms_.size(); ++branch) {
        Truncation cut{releases.kind == Kind::fixed_size ? 1.0 : 0.0, releases.rate};
        if (releases.kind == Kind::truncated) {
          cut = releases.truncation.at(branch / 2);
        }
        const Direction direction = direction_of(branch);
        StepLoss loss;
        loss.mix_in(poisson_loss(releases.rate, sigma, adjacency_, direction), 1 - cut.probability);
        if (cut.probability * releases_ < aim_.slack()) {
          loss.law.lost = cut.probability;
        } else {
          loss.mix_in(fixed_size_loss(cut.rate, sigma, adjacency_, direction), cut.probability);
        }
        terms_[branch].push_back({std::move(loss), count});
      }
    }
  }

  void add_epochs(const Releases& releases) {
    const double work = 1 + work_to_repeat(releases.steps_of_epoch);
    const std::vector<NoiseStage> levels = levels_of(releases, std::min(128.0, 600 / work));
    const double affordable =
        std::sqrt(6e7 / (work * groups_ * static_cast<double>(levels.size())));
    const int points =
        std::max(24, static_cast<int>(aim_.resolution * std::min(1500., affordable)));
    for (const auto& [noise, count] : levels) {
      const auto losses =
          balls_in_bins_loss(steps_per_epoch(releases.sampling), releases.steps_of_epoch,
                             usable(noise), aim_.slack() / releases_, points);
      if (!losses) {
        mu_ = std::hypot(mu_, std::sqrt(static_cast<double>(count)) / noise);
        continue;
      }
      for (std::size_t branch = 0; branch < terms_.size(); ++branch) {
        terms_[branch].push_back({losses->at(branch % 2), count});
      }
    }
  }

  Adjacency adjacency_;
  Aim aim_;
  std::vector<std::vector<Term>> terms_;
  double groups_ = 0;
  double releases_ = 0;
  double steps_ = 0;
  double mu_ = 0;
  bool too_little_noise_ = false;
  bool too_much_noise_ = false;
};

// Replacing a record is zeroing it, and then giving it the new value.
Profile replacement_chain(const Workload& workload, double delta, double resolution) {
  const Branches rough(workload, Adjacency::zero_out, delta / 2, kRoughResolution);
  if (rough.size() == 0) {
    return {};
  }
  const double first_hop = rough.profile(0, delta / 2, 0).epsilon(delta / 2);
  const double second_delta = delta / 2 * std::exp(-first_hop);
  if (second_delta < kLeastPldDelta) {
    return {};
  }
  // Both hops are needed in full, so each gets less than the usual time.
  const Branches hops(workload, Adjacency::zero_out, second_delta, 0.8 * resolution);
  if (hops.size() == 0) {
    return {};
  }
  return chained(hops.profile(0, delta / 2, 0), hops.profile(1, second_delta, 0), delta);
}

}  // namespace

PldBound::PldBound(const Workload& workload, double delta, double resolution, Extent extent)
    : mu_(workload.mu()) {
  if (count_of(workload, Kind::unamplified) == workload.releases.size() || std::isinf(mu_)) {
    return;
  }
  in_range_ = delta >= kLeastPldDelta;
  if (!in_range_) {
    return;
  }
  const Branches branches(workload, workload.adjacency, delta, resolution);
  in_range_ = branches.in_range();
  double worst = 0;
  for (std::size_t branch = 0; branch < branches.size(); ++branch) {
    branches_.push_back(branches.profile(branch, delta, extent == Extent::one_delta ? worst : 0));
    worst = std::max(worst, branches_.back().epsilon(delta));
  }
  if (workload.adjacency == Adjacency::replace_one && count_of(workload, Kind::balls_in_bins) > 0) {
    chain_ = replacement_chain(workload, delta, resolution);
  }
}

double PldBound::epsilon(double delta) const {
  double worst = branches_.empty() ? kInfinity : 0;
  for (const Profile& branch : branches_) {
    worst = std::max(worst, branch.epsilon(delta));
  }
  return std::min({gaussian_epsilon(mu_, delta), worst, chain_.epsilon(delta)});
}

double PldBound::delta(double epsilon) const {
  double worst = branches_.empty() ? 1 : 0;
  for (const Profile& branch : branches_) {
    worst = std::max(worst, branch.delta(epsilon));
  }
  return std::min({gaussian_delta(mu_, epsilon), worst, chain_.delta(epsilon)});
}

}  // namespace shoal::accounting
