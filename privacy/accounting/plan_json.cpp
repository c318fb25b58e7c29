#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "privacy/accounting/figures.h"
#include "privacy/accounting/noise_choice.h"
#include "privacy/accounting/plan_state.h"
#include "privacy/base/require.h"
#include "privacy/noise/correlation.h"
#include "privacy/sampling/traits.h"

namespace shoal {
namespace {

using Json = nlohmann::ordered_json;

// Before the sampler's name, under correlated noise. The first release skips keys that it does not
// know, and would take the noise for independent; a sampler that it does not know, it refuses.
constexpr std::string_view kCyclic = "cyclic_";

Json json_of(const Sampling& sampling, Adjacency adjacency) {
  Json json{{"sampler", name_of(sampling)},
            {"dataset_size", dataset_size(sampling)},
            {"batch_size", batch_size(sampling)}};
  detail::for_each_own_setting(sampling, [&](const char* name, auto value) { json[name] = value; });
  json["adjacency"] = name_of(adjacency);
  return json;
}

std::int64_t whole_number(const Json& json, const char* key) {
  detail::require(json.at(key).is_number_integer(), "a plan's ", key, " must be a whole number");
  return json.at(key).get<std::int64_t>();
}

Sampling sampling_in(const Json& json) {
  auto name = json.at("sampler").get<std::string>();
  if (json.contains("noise")) {
    detail::require(name.starts_with(kCyclic),
                    "a plan with correlated noise needs a cyclic sampler");
    name.erase(0, kCyclic.size());
  }
  return parse_sampling(name, whole_number(json, "dataset_size"), whole_number(json, "batch_size"),
                        json.contains("max_batch_size")
                            ? std::optional(whole_number(json, "max_batch_size"))
                            : std::nullopt,
                        json.value("drop_last", false));
}

std::string one_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string shown(const Json& plan, const std::string& key) {
  if (!plan.contains(key)) {
    return "none";
  }
  const std::string line =
      plan[key].is_string() ? plan[key].get<std::string>() : one_line(plan[key]);
  constexpr std::size_t kLongest = 160;
  return line.size() > kLongest && plan[key].is_array() ? line.substr(0, kLongest) + "..." : line;
}

// Round-off can send the search for the noise down another branch, to end anywhere within its
// tolerance. Two numbers of few digits were typed, not calibrated, and must be equal.
bool equal_but_for_rounding(double first, double second) {
  const auto is_typed = [](double value) {
    return accounting::rounded_down(value, 8) == accounting::exactly(value);
  };
  return first == second ||
         (std::abs(first - second) <= accounting::kCalibrationTolerance * std::min(first, second) &&
          !(is_typed(first) && is_typed(second)));
}

}  // namespace

std::string Plan::to_json() const {
  Json json = json_of(sampling(), adjacency());
  json["steps"] = steps();
  json["delta"] = delta();
  json["noise_multiplier"] = noise_multiplier();
  json["unit"] = unit();
  json["accountant"] = name_of(accountant());
  if (account_as()) {
    json["account_as"] = json_of(*account_as(), state_->nominal_adjacency);
  }
  if (!noise_schedule().empty()) {
    json["noise_schedule"] = noise_schedule();
  }
  detail::for_each_noise_setting(noise(), [&](const char* name, auto value) {
    json["sampler"] = detail::text(kCyclic, name_of(sampling()));
    json["noise"][name] = value;
  });
  return one_line(json);
}

Plan Plan::from_json(std::string_view json) {
  auto state = std::make_shared<State>();
  try {
    const Json plan = Json::parse(json, [](int depth, Json::parse_event_t, const Json&) {
      detail::require(depth < 8, "this is not a plan: it is nested too deeply");
      return true;
    });
    state->sampling = sampling_in(plan);
    state->adjacency = parse_adjacency(plan.at("adjacency").get<std::string>());
    state->steps = whole_number(plan, "steps");
    state->delta = plan.at("delta").get<double>();
    state->noise_multiplier = plan.at("noise_multiplier").get<double>();
    state->unit = plan.at("unit").get<std::string>();
    state->accountant = parse_accountant(plan.at("accountant").get<std::string>());
    if (plan.contains("account_as")) {
      const Json& other = plan["account_as"];
      state->account_as = sampling_in(other);
      state->nominal_adjacency = parse_adjacency(other.at("adjacency").get<std::string>());
    }
    state->noise_schedule = plan.value("noise_schedule", std::vector<double>{});
    if (plan.contains("noise")) {
      const Json& noise = plan["noise"];
      state->noise = Correlated{whole_number(noise, "bands"), noise.at("strength").get<double>(),
                                whole_number(noise, "period")};
    }
  } catch (const Json::exception& error) {
    throw std::invalid_argument(detail::text("this is not a plan: ", error.what()));
  }
  state->validate();
  return Plan(std::move(state));
}

std::vector<std::string> Plan::differences(const Plan& other) const {
  if (state_ == other.state_) {
    return {};
  }
  const Json ours = Json::parse(to_json());
  const Json theirs = Json::parse(other.to_json());
  Json either = ours;
  either.update(theirs);
  std::vector<std::string> lines;
  for (const auto& item : either.items()) {
    const std::string& key = item.key();
    if (ours.value(key, Json()) != theirs.value(key, Json())) {
      lines.push_back(detail::text(key, ": ", shown(ours, key), " against ", shown(theirs, key)));
    }
  }
  return lines;
}

std::vector<std::string> Plan::differences_beyond_rounding(const Plan& other) const {
  std::vector<std::string> lines = differences(other);
  const auto could_have_chosen = [](const Plan& chooser, const Plan& rival) {
    const std::optional<Correlated>& wanted = chooser.state_->wanted_noise;
    return wanted &&
           accounting::is_as_good({rival.noise(), rival.noise_multiplier()},
                                  {chooser.noise(), chooser.noise_multiplier()}, *wanted,
                                  chooser.steps()) &&
           std::abs(rival.epsilon() / chooser.epsilon() - 1) <=
               2 * accounting::kCalibrationTolerance;
  };
  const bool same_choice = noise() != other.noise() &&
                           (could_have_chosen(*this, other) || could_have_chosen(other, *this));
  const bool same_multiplier =
      same_choice || equal_but_for_rounding(noise_multiplier(), other.noise_multiplier());
  const bool same_schedule =
      std::ranges::equal(noise_schedule(), other.noise_schedule(), equal_but_for_rounding);
  std::erase_if(lines, [&](const std::string& line) {
    return (same_multiplier && line.starts_with("noise_multiplier:")) ||
           (same_choice && line.starts_with("noise:")) ||
           (same_schedule && line.starts_with("noise_schedule:"));
  });
  return lines;
}

}  // namespace shoal
