#include <algorithm>
#include <cmath>

#include "privacy/accounting/correlated.h"
#include "privacy/accounting/figures.h"
#include "privacy/accounting/noise_choice.h"
#include "privacy/accounting/plan_state.h"
#include "privacy/accounting/rdp.h"
#include "privacy/base/require.h"
#include "privacy/sampling/cycle.h"
#include "privacy/sampling/traits.h"
#include "shoal/privacy/errors.h"

namespace shoal {
namespace {

using accounting::rounded_up;
using detail::require;
using detail::text;

constexpr std::size_t kMaxScheduleSize = 1'000'000;

void require_steps(std::int64_t steps) {
  require(steps >= 0 && steps <= kMaxSteps, "steps must be between 0 and 10^12, got ", steps);
}

std::int64_t planned_steps(const Sampling& sampling, const PlanOptions& options) {
  require(options.steps.has_value() != options.epochs.has_value(),
          "give exactly one of steps and epochs");
  if (options.steps) {
    return *options.steps;
  }
  const double epochs = *options.epochs;
  require(std::isfinite(epochs) && epochs >= 0, "epochs must be finite and at least 0, got ",
          epochs);
  // 0.1 epochs of 30 steps are 3 steps, though the product of the doubles is a little more.
  const double steps =
      std::ceil(epochs * static_cast<double>(steps_per_epoch(sampling)) * (1 - 1e-15));
  require(steps <= kMaxSteps, epochs, " epochs are ", steps,
          " steps, and the limit is 10^12; use fewer epochs or larger batches");
  return static_cast<std::int64_t>(steps);
}

std::optional<Sampling> mismatch_of(const Sampling& sampling, const PlanOptions& options) {
  Sampling other = sampling;
  if (const auto* given = std::get_if<Sampling>(&options.account_as)) {
    other = *given;
  } else if (const auto* name = std::get_if<std::string>(&options.account_as)) {
    const auto [max_batch_size, drop_last] = detail::own_settings_of(sampling);
    other = parse_sampling(*name, dataset_size(sampling), batch_size(sampling), max_batch_size,
                           drop_last.value_or(false));
  }
  return other == sampling ? std::nullopt : std::optional(other);
}

// With its sizes, if its name alone does not tell it from `other`.
std::string described(const Sampling& sampling, const Sampling& other) {
  if (name_of(sampling) != name_of(other) && dataset_size(sampling) == dataset_size(other) &&
      batch_size(sampling) == batch_size(other)) {
    return std::string(name_of(sampling));
  }
  const auto [max_batch_size, drop_last] = detail::own_settings_of(sampling);
  return text(name_of(sampling), " (batch ", batch_size(sampling), " of ", dataset_size(sampling),
              max_batch_size ? text(", at most ", *max_batch_size) : "",
              drop_last.value_or(false) ? ", drop_last)" : ")");
}

std::string mismatch_text(const Plan& plan) {
  const std::string real = described(plan.sampling(), *plan.account_as());
  const std::string other = described(*plan.account_as(), plan.sampling());
  return text("accounting mismatch: batches are drawn by ", real, " but accounted as ", other,
              ". That gives epsilon = ", rounded_up(*plan.nominal_epsilon()),
              ", which is no guarantee; what holds for ", real,
              " is epsilon = ", rounded_up(plan.epsilon()), ".");
}

std::string ways_out_of_mismatch(const Plan& plan) {
  return text(
      " Draw the batches by ", name_of(*plan.account_as()),
      ", leave account_as out, or set on_mismatch to warn (--on-mismatch warn) to go ahead with "
      "both figures.",
      detail::traits_of(plan.sampling()).fixed_batch_sizes
          ? " To keep batches of a fixed size at about poisson's accuracy, use shuffle with "
            "noise=\"correlated\" (--noise correlated), and leave account_as out."
          : "");
}

}  // namespace

std::optional<std::string> accounting::delta_warning(double delta, std::int64_t records) {
  if (delta < 1 / static_cast<double>(records)) {
    return {};
  }
  return text("large delta: delta = ", exactly(delta), " is not below 1 / dataset_size (1/",
              records,
              "), so it would allow publishing some records outright. Choose a smaller delta.");
}

void Plan::State::validate() const {
  require_steps(steps);
  accounting::require_delta(delta);
  require(!unit.empty(), "unit must name what one index stands for, such as \"record\"");
  require(std::isfinite(noise_multiplier) && noise_multiplier >= 0,
          "noise_multiplier must be finite and at least 0, got ", noise_multiplier);
  const std::size_t most = std::min(kMaxScheduleSize, static_cast<std::size_t>(steps));
  require(noise_schedule.size() <= most, "noise_schedule has ", noise_schedule.size(),
          " entries; it may have one for each of the ", steps, " steps, and at most 10^6");
  for (const double factor : noise_schedule) {
    detail::require_positive("each factor of noise_schedule", factor);
    require(std::isfinite(factor * noise_multiplier), "noise_multiplier ", noise_multiplier,
            " times the schedule's factor ", factor, " overflows");
  }
  require_applies(accountant_for(false),
                  accounting::Workload::of({{sampling, {{1, 1}}}}, adjacency));
  if (account_as) {
    shoal::validate(*account_as);
    accounting::require_support(*account_as, nominal_adjacency);
  }
  if (const auto correlation = detail::correlation_of(noise)) {
    require_correlation_applies();
    detail::validate_period(sampling, correlation->period);
  }
}

void Plan::State::require_correlation_applies() const {
  accounting::require_correlation_applies(sampling, steps, !noise_schedule.empty());
  if (account_as) {
    throw PrivacyError(
        "correlated noise takes no account_as: it changes how the batches are drawn, so no other "
        "sampler's figure means anything for it. Leave account_as out.");
  }
}

void Plan::State::choose_noise(const Correlated& wanted, std::optional<double> epsilon) {
  shoal::validate(wanted);
  require_correlation_applies();
  noise = accounting::chosen_noise(wanted, {sampling, std::max<std::int64_t>(steps, 1), adjacency,
                                            accountant, delta, epsilon, noise_multiplier});
  if (epsilon) {
    wanted_noise = wanted;
  }
}

Accountant Plan::State::accountant_for(bool is_nominal) const {
  if (accountant == Accountant::pld || !account_as) {
    return accountant;
  }
  // In a mismatch, rdp may cover only one of the two samplers.
  const PrivacyEvent step{is_nominal ? *account_as : sampling, {{1, 1}}};
  return rdp_applies(accounting::Workload::of({step}, is_nominal ? nominal_adjacency : adjacency))
             ? Accountant::rdp
             : Accountant::pld;
}

PrivacyEvent Plan::State::event(bool is_nominal, std::int64_t count, double multiplier) const {
  require_steps(count);
  PrivacyEvent event{.sampling = is_nominal ? *account_as : sampling, .noise = noise};
  const auto size = std::max<std::int64_t>(1, std::ssize(noise_schedule));
  std::int64_t begin = 0;
  for (std::int64_t entry = 0; begin < count; ++entry) {
    const std::int64_t end =
        entry + 1 == size ? count : std::min(count, ((entry + 1) * steps + size - 1) / size);
    const double factor = noise_schedule.empty() ? 1 : noise_schedule[entry];
    event.stages.push_back({factor * multiplier, end - begin});
    begin = end;
  }
  return event;
}

accounting::Workload Plan::State::workload(bool is_nominal, std::int64_t count,
                                           double multiplier) const {
  return accounting::Workload::of({event(is_nominal, count, multiplier)},
                                  is_nominal ? nominal_adjacency : adjacency);
}

void Plan::State::calibrate(double epsilon) {
  const bool is_nominal = account_as.has_value();
  const auto found =
      calibrated(workload(is_nominal, steps, 1), accountant_for(is_nominal), epsilon, delta);
  noise_multiplier = found.factor;
  figures_[{is_nominal, steps}] = found.figure;
}

accounting::Figure Plan::State::figure(bool is_nominal, std::int64_t count) {
  const std::pair key{is_nominal, count};
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = figures_.find(key); known != figures_.end()) {
      return known->second;
    }
  }
  accounting::Figure found = epsilon_of(workload(is_nominal, count, noise_multiplier),
                                        accountant_for(is_nominal), delta, 1);
  if (count > 0 && count < steps) {
    // The whole plan's bound covers every part of it, whatever the rounding in either.
    found = std::ranges::min(found, figure(is_nominal, steps), {}, &accounting::Figure::epsilon);
  }
  const std::lock_guard lock(mutex_);
  if (figures_.size() >= 4096) {
    std::erase_if(figures_, [&](const auto& entry) { return entry.first.second != steps; });
  }
  return figures_[key] = found;
}

Plan::Plan(std::shared_ptr<State> state) : state_(std::move(state)) {}

Plan::Plan(const Sampling& sampling, const PlanOptions& options)
    : state_(std::make_shared<State>()) {
  validate(sampling);
  require(options.epsilon.has_value() != options.noise_multiplier.has_value(),
          "give exactly one of epsilon and noise_multiplier");
  State& state = *state_;
  state.sampling = sampling;
  state.adjacency = options.adjacency.value_or(default_adjacency(sampling));
  state.accountant = options.accountant;
  state.steps = planned_steps(sampling, options);
  state.delta = options.delta;
  state.noise_multiplier = options.noise_multiplier.value_or(1) + 0.0;  // never -0
  state.noise_schedule = options.noise_schedule;
  state.unit = options.unit;
  state.account_as = mismatch_of(sampling, options);
  const bool mismatch = state.account_as.has_value();
  if (mismatch) {
    state.nominal_adjacency =
        options.adjacency && accounting::supports(*state.account_as, *options.adjacency)
            ? *options.adjacency
            : default_adjacency(*state.account_as);
  }
  state.validate();
  if (const Correlated* wanted = detail::correlated_in(options.noise)) {
    state.choose_noise(*wanted, options.epsilon);
  }
  if (options.epsilon) {
    state.calibrate(*options.epsilon);
    state.validate();
  }
  if (mismatch && options.on_mismatch == OnMismatch::refuse) {
    throw PrivacyError(mismatch_text(*this) + ways_out_of_mismatch(*this));
  }
  for (const std::string& message : warnings()) {
    warn(message);
  }
}

const Sampling& Plan::sampling() const {
  return state_->sampling;
}

std::int64_t Plan::steps() const {
  return state_->steps;
}

std::int64_t Plan::steps_per_epoch() const {
  return shoal::steps_per_epoch(sampling());
}

double Plan::delta() const {
  return state_->delta;
}

Adjacency Plan::adjacency() const {
  return state_->adjacency;
}

const std::string& Plan::unit() const {
  return state_->unit;
}

Accountant Plan::accountant() const {
  return state_->accountant;
}

const Noise& Plan::noise() const {
  return state_->noise;
}

double Plan::noise_rmse() const {
  if (const auto correlation = detail::correlation_of(noise())) {
    return noise_multiplier() * correlation->filter().error(steps());
  }
  // A step's noise stays for all the steps that are left.
  double sum = 0;
  auto left = static_cast<double>(steps());
  for (const auto& [factor, count] : state_->event(false, steps(), 1).stages) {
    const auto length = static_cast<double>(count);
    sum += factor * factor * length * (left - (length - 1) / 2);
    left -= length;
  }
  return steps() == 0 ? 0 : noise_multiplier() * std::sqrt(sum / static_cast<double>(steps()));
}

double Plan::noise_multiplier() const {
  return state_->noise_multiplier;
}

const std::vector<double>& Plan::noise_schedule() const {
  return state_->noise_schedule;
}

double Plan::noise_multiplier_at(std::int64_t step) const {
  require(step >= 0, "step must be at least 0, got ", step);
  const std::vector<double>& schedule = noise_schedule();
  if (schedule.empty()) {
    return noise_multiplier();
  }
  return schedule[std::min(step, steps() - 1) * std::ssize(schedule) / steps()] *
         noise_multiplier();
}

double Plan::epsilon() const {
  return epsilon_after(steps());
}

double Plan::epsilon_after(std::int64_t steps) const {
  return state_->figure(false, steps).epsilon;
}

Accountant Plan::accountant_after(std::int64_t steps) const {
  return state_->figure(false, steps).accountant;
}

double Plan::epsilon_for_progress(std::int64_t steps) const {
  require_steps(steps);
  const std::int64_t all = state_->steps;
  if (steps >= all) {
    return epsilon_after(steps);
  }
  const std::int64_t hundredths = (steps * 100 + all - 1) / all;
  return epsilon_after(hundredths * all / 100);
}

const std::optional<Sampling>& Plan::account_as() const {
  return state_->account_as;
}

std::optional<double> Plan::nominal_epsilon() const {
  return nominal_epsilon_after(steps());
}

std::optional<double> Plan::nominal_epsilon_after(std::int64_t steps) const {
  return account_as() ? std::optional(state_->figure(true, steps).epsilon) : std::nullopt;
}

std::vector<std::string> Plan::warnings() const {
  std::vector<std::string> messages;
  if (account_as()) {
    messages.push_back(mismatch_text(*this));
  }
  if (const auto message = accounting::delta_warning(delta(), dataset_size(sampling()))) {
    messages.push_back(*message);
  }
  if (noise_multiplier() == 0) {
    messages.emplace_back(
        "no noise: noise_multiplier is 0, so nothing is private and epsilon is infinite. Use it "
        "only for debugging.");
  }
  return messages;
}

PrivacyEvent Plan::event(std::int64_t steps) const {
  return state_->event(false, steps, noise_multiplier());
}

PrivacyCurve Plan::curve() const {
  return {{event(steps())}, adjacency(), state_->accountant_for(false)};
}

}  // namespace shoal
