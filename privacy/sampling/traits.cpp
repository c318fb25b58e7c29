#include "privacy/sampling/traits.h"

#include "privacy/sampling/samplers.h"

namespace shoal::detail {
namespace {

std::string setting_text(std::int64_t number) {
  return std::to_string(number);
}

std::string setting_text(bool flag) {
  return flag ? "true" : "false";
}

}  // namespace

SamplerTraits traits_of(const Sampling& sampling) {
  return visit_definition(sampling, []<typename Definition>(Definition, const auto& kind) {
    return SamplerTraits{
        .amplified = Definition::kAmplified,
        .once_per_epoch = Definition::kOncePerEpoch,
        .fixed_batch_sizes = Definition::kFixedBatchSizes,
        .independent_draws = Definition::independent_draws(kind),
        .keeps_order_seed = !Definition::kAmplified,
        .resumes_at_next_epoch = Definition::kAmplified && Definition::kOncePerEpoch};
  });
}

OwnSettings own_settings_of(const Sampling& sampling) {
  return visit_definition(sampling, []<typename Definition>(Definition, const auto& kind) {
    return Definition::own_settings(kind);
  });
}

std::vector<std::pair<std::string, std::string>> settings_of(const Sampling& sampling) {
  std::vector<std::pair<std::string, std::string>> settings{
      {"sampler", std::string(name_of(sampling))},
      {"dataset_size", std::to_string(dataset_size(sampling))},
      {"batch_size", std::to_string(batch_size(sampling))}};
  for_each_own_setting(sampling, [&](const char* name, auto value) {
    settings.emplace_back(name, setting_text(value));
  });
  return settings;
}

Sampling with_settings(const Sampling& kind, std::int64_t dataset_size, std::int64_t batch_size,
                       const OwnSettings& settings) {
  return visit_definition(kind, [&]<typename Definition>(Definition, const auto&) -> Sampling {
    return Definition::make(dataset_size, batch_size, settings);
  });
}

}  // namespace shoal::detail
