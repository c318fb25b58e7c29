#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "shoal/clipping.h"
#include "shoal/model.h"
#include "src/model/parameters.h"

namespace shoal::clipping {

// A kind of clipping: which parameters are clipped together, by how much, and what that bounds.
class Bounds {
 public:
  // `names` has every parameter under each of its names. Throws std::invalid_argument.
  Bounds(Clipping kind, const ClipNorm& clip_norm, const AdaptiveClipping& adaptive,
         const std::optional<PrivateLoss>& private_loss, const model::Slots& slots,
         const NamedTensors& names);
  // The same clipping of other parameters. An adaptive bound stays where it has got to.
  Bounds for_slots(const ClipNorm& clip_norm, const model::Slots& slots,
                   const NamedTensors& names) const;

  std::size_t groups() const { return bounds_.size(); }
  std::size_t group_of(std::size_t slot) const { return group_of_slot_[slot]; }
  // [groups, 1], in double.
  at::Tensor on(at::Device device) const;
  double of(std::size_t group) const { return bounds_[group]; }
  double smallest() const { return std::ranges::min(bounds_); }
  // What to multiply gradients by, given their norms [groups, examples] in double.
  at::Tensor factors(const at::Tensor& norms) const;
  double factor(std::size_t group, double norm) const;

  // The bound on the whole gradient.
  double clip_norm() const;
  // The bound on the gradient, the count and the loss together.
  double sensitivity() const;

  // Adaptive clipping also releases how many examples were not clipped, as one more coordinate.
  bool counts() const { return kind_ == Clipping::adaptive; }
  // Adds the votes of examples with these finite norms to that coordinate, the last of `sum`.
  void add_votes(const std::vector<double>& norms, const at::Tensor& sum) const;
  // Moves the bound, given the released mean of the votes.
  void adapt(double mean_vote);
  void restore(double clip_norm);

  // A private loss is one more coordinate too.
  bool releases_loss() const { return private_loss_.has_value(); }
  // What these examples add to it.
  double scaled_sum_of(const std::vector<double>& losses) const;
  // The mean loss, given the released mean of that coordinate.
  double unscaled_loss(double mean) const;

  // One line that is equal on two ranks only if they clip alike.
  const std::string& description() const { return description_; }

 private:
  void split_evenly(double clip_norm, const model::Slots& slots);
  void assign_by_name(const LayerBounds& layers, const model::Slots& slots,
                      const NamedTensors& names);
  double vote_share() const { return counts() ? adaptive_.budget_share : 0; }
  double loss_share() const { return private_loss_ ? private_loss_->budget_share : 0; }
  // The most that one example adds to a coordinate that has this share of the budget.
  double weight_for(double share) const;
  double vote_weight() const { return weight_for(vote_share()); }

  Clipping kind_;
  AdaptiveClipping adaptive_;
  std::optional<PrivateLoss> private_loss_;
  std::vector<double> bounds_;
  std::vector<std::size_t> group_of_slot_;
  double initial_clip_norm_ = 0;
  std::string description_;
};

}  // namespace shoal::clipping
