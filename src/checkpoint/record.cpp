#include "src/checkpoint/record.h"

#include "privacy/base/json_fields.h"
#include "privacy/noise/correlation.h"
#include "privacy/sampling/traits.h"
#include "shoal/privacy/errors.h"

namespace shoal::checkpoint {
namespace {

ShardList shard_list_from(const nlohmann::json& shards) {
  ShardList list;
  shards.at("directory").get_to(list.directory);
  shards.at("digests").get_to(list.digests);
  shards.at("weights").get_to(list.weights);
  const auto is_plain = [](const auto& file) { return file.first.find('/') == std::string::npos; };
  detail::require(
      ShardList::is_directory_name(list.directory) && std::ranges::all_of(list.digests, is_plain),
      "\"shards\" names a file outside the checkpoint");
  return list;
}

}  // namespace

bool ShardList::is_directory_name(const std::string& name) {
  constexpr std::size_t kDigits = 32;
  const std::size_t start = std::string_view(kPrefix).size();
  return name.starts_with(kPrefix) && name.size() == start + kDigits &&
         name.find_first_not_of("0123456789abcdef", start) == std::string::npos;
}

Metadata Record::to_metadata() const {
  nlohmann::json engine{
      {"clipping", clipping}, {"parameters", parameters}, {"optimized", optimized}};
  if (detail::traits_of(plan.sampling()).keeps_order_seed) {
    engine["order_seed"] = order_seed;
  }
  if (!frozen_since.empty()) {
    engine["frozen_since"] = frozen_since;
  }
  if (adaptive_clip_norm) {
    engine["adaptive_clip_norm"] = *adaptive_clip_norm;
  }
  if (shards) {
    engine["shards"] = {{"directory", shards->directory},
                        {"digests", shards->digests},
                        {"weights", shards->weights}};
  }
  const char* const whole_version = detail::correlated_in(plan.noise()) != nullptr ? "2" : "1";
  return {{kVersionKey, shards ? "3" : whole_version},
          {"plan", plan.to_json()},
          {"position", position.to_json()},
          {"engine", detail::json_line(engine)},
          {"optimizer", optimizer},
          {"extra", extra}};
}

Record Record::from_metadata(const Metadata& metadata, const std::string& name) {
  const auto entry = [&](const char* key) -> const std::string& {
    detail::require(metadata.contains(key), "\"", key, "\" is missing");
    return metadata.at(key);
  };
  try {
    Record record{Plan::from_json(detail::parse_json_object(entry("plan")).dump())};
    record.position = ledger::Position::from_json(entry("position"));
    record.optimizer = entry("optimizer");
    record.extra = entry("extra");
    const nlohmann::json engine = detail::parse_json_object(entry("engine"));
    engine.at("clipping").get_to(record.clipping);
    engine.at("parameters").get_to(record.parameters);
    engine.at("optimized").get_to(record.optimized);
    if (detail::traits_of(record.plan.sampling()).keeps_order_seed) {
      const nlohmann::json& seed = engine.at("order_seed");
      detail::require(std::ranges::all_of(seed, &nlohmann::json::is_number_unsigned),
                      "\"order_seed\" has a wrong value");
      seed.get_to(record.order_seed);
    }
    record.frozen_since = engine.value("frozen_since", std::vector<std::string>());
    if (engine.contains("adaptive_clip_norm")) {
      record.adaptive_clip_norm = engine.at("adaptive_clip_norm").get<double>();
      detail::require_positive("adaptive_clip_norm", *record.adaptive_clip_norm);
    }
    if (engine.contains("shards")) {
      record.shards = shard_list_from(engine.at("shards"));
      for (const std::string& weight : record.shards->weights) {
        detail::require(record.parameters.contains(weight), "\"shards\" names an unknown weight");
      }
    }
    return record;
  } catch (const std::exception& error) {
    throw FileError(
        detail::text("checkpoint ", name, " is corrupt in its metadata: ", error.what()));
  }
}

}  // namespace shoal::checkpoint
