#include <cmath>
#include <nlohmann/json.hpp>

#include "privacy/noise/correlation.h"
#include "privacy/sampling/traits.h"
#include "shoal/privacy/report.h"

namespace shoal {
namespace {

using Json = nlohmann::ordered_json;

template <typename Value>
Json json_value(const Value& value) {
  if constexpr (std::is_same_v<Value, double>) {
    if (std::isinf(value)) {
      return value > 0 ? "inf" : "-inf";
    }
  }
  return value;
}

void add_noise_keys(Json& json, const Noise& noise) {
  json["noise"] = name_of(noise);
  detail::for_each_noise_setting(noise, [&](const char* name, auto value) { json[name] = value; });
}

Json json_of_run(const LedgerRun& run) {
  Json json{{"number", run.number},
            {"purpose", run.purpose},
            {"epsilon", json_value(run.epsilon)},
            {"planned_epsilon", json_value(run.planned_epsilon)},
            {"delta", run.delta},
            {"steps", run.steps},
            {"planned_steps", run.planned_steps},
            {"lost_steps", run.lost_steps},
            {"sampler", run.sampler},
            {"adjacency", run.adjacency},
            {"unit", run.unit},
            {"independence", run.independence}};
  add_noise_keys(json, run.noise);
  return json;
}

void add_ledger_keys(Json& json, const Report& report) {
  if (report.of_ledger) {
    json["of_ledger"] = true;
  }
  if (report.run > 0) {
    json["run"] = report.run;
  }
  if (const auto& budget = report.budget) {
    json["budget"] = {
        {"epsilon", budget->epsilon},     {"delta", budget->delta},
        {"adjacency", budget->adjacency}, {"unit", budget->unit},
        {"order", budget->order},         {"used_share", json_value(budget->used_share)}};
  }
  // The key "runs" is their number.
  for (const LedgerRun& run : report.runs) {
    json["ledger_runs"].push_back(json_of_run(run));
  }
}

}  // namespace

std::string Report::to_json() const {
  Json json{{"headline", headline()},
            {"epsilon", json_value(epsilon)},
            {"planned_epsilon", json_value(planned_epsilon)},
            {"delta", delta},
            {"noise_multiplier", noise_multiplier},
            {"steps", steps},
            {"planned_steps", planned_steps},
            {"lost_steps", lost_steps},
            {"sampler", sampler},
            {"adjacency", adjacency},
            {"unit", unit},
            {"accountant", accountant},
            {"secure", secure},
            {"independence", independence}};
  if (dataset_size > 0) {
    json["dataset_size"] = dataset_size;
    json["batch_size"] = batch_size;
  }
  add_noise_keys(json, noise);
  if (plan) {
    json["noise_rmse"] = json_value(plan->noise_rmse());
    detail::for_each_own_setting(plan->sampling(),
                                 [&](const char* name, auto value) { json[name] = value; });
    if (plan->account_as()) {
      json["account_as"] = name_of(*plan->account_as());
    }
    if (!plan->noise_schedule().empty()) {
      json["noise_schedule"] = plan->noise_schedule();
    }
  }
  for (const auto& [key, figure] : {std::pair{"nominal_epsilon", nominal_epsilon},
                                    {"epsilon_lower_bound", epsilon_lower_bound},
                                    {"total_epsilon", total_epsilon},
                                    {"planned_total_epsilon", planned_total_epsilon}}) {
    if (figure) {
      json[key] = json_value(*figure);
    }
  }
  for (const auto& [key, words] : {std::pair{"total_epsilon_note", total_epsilon_note},
                                   {"total_adjacency", total_adjacency},
                                   {"clipping", clipping},
                                   {"void_reason", void_reason}}) {
    if (!words.empty()) {
      json[key] = words;
    }
  }
  add_ledger_keys(json, *this);
  for (const Detail& detail : details) {
    // Never in place of a field above.
    json.emplace(detail.name,
                 std::visit([](const auto& value) { return json_value(value); }, detail.value));
  }
  json["caveats"] = caveats;
  json["warnings"] = warnings;
  if (findings) {
    json["findings"] = Json::array();
    for (const auto& [kind, message] : *findings) {
      json["findings"].push_back({{"kind", kind}, {"message", message}});
    }
  }
  json["assumptions"] = assumptions;
  json["not_covered"] = not_covered;
  // In ASCII, so that no control or direction mark reaches a terminal.
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

}  // namespace shoal
