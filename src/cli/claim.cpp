#include "src/cli/claim.h"

#include <cmath>

#include "privacy/accounting/names.h"
#include "privacy/base/require.h"
#include "privacy/base/variants.h"
#include "privacy/noise/correlation.h"
#include "privacy/sampling/traits.h"

namespace shoal::cli {
namespace {

using detail::require;

std::int64_t batch_size_at(double rate, std::int64_t records) {
  // Up, but not for the last bit of a product that is whole.
  return static_cast<std::int64_t>(std::ceil(rate * static_cast<double>(records) * (1 - 0x1p-52)));
}

struct Sizes {
  std::int64_t records;
  std::int64_t batch;
};

Sizes sizes_of(const Arguments& arguments) {
  const auto records = arguments.whole_number("--dataset-size");
  const auto batch = arguments.whole_number("--batch-size");
  const auto rate = arguments.number("--sample-rate");
  if (accounting::folded(*arguments.text("--sampler")) == "fullbatch") {
    const std::int64_t all = records.value_or(batch.value_or(kMaxDatasetSize));
    require(batch.value_or(all) == all && rate.value_or(1) == 1,
            "full_batch takes every record in every step; leave out --batch-size and "
            "--sample-rate, or choose another sampler");
    return {all, all};
  }
  if (!rate) {
    require(records && batch, "give --dataset-size and --batch-size, or --sample-rate");
    return {*records, *batch};
  }
  require(*rate >= 1e-15 && *rate <= 1, "--sample-rate must be between 1e-15 and 1, got ", *rate);
  if (batch) {
    require(records.has_value(), "--batch-size needs --dataset-size; or give --sample-rate alone");
    const double implied = static_cast<double>(*batch) / static_cast<double>(*records);
    require(std::abs(*rate / implied - 1) < 1e-3, "--sample-rate ", *rate,
            " contradicts --batch-size over --dataset-size, which is ", implied,
            "; give only the sizes");
    return {*records, *batch};
  }
  require(records || !arguments.has("--max-batch-size"),
          "--sample-rate is not enough with --max-batch-size; give --dataset-size too");
  const std::int64_t all = records.value_or(kMaxDatasetSize);
  return {all, batch_size_at(*rate, all)};
}

Sampling named_by(const Arguments& arguments, const std::string& flag) {
  const auto [records, batch] = sizes_of(arguments);
  return parse_sampling(*arguments.text(flag), records, batch,
                        arguments.whole_number("--max-batch-size"), arguments.has("--drop-last"));
}

Noise noise_of(const Arguments& arguments) {
  const Correlated settings{
      .bands = arguments.whole_number("--bands"),
      .strength = arguments.number("--strength"),
      .period = arguments.whole_number("--period"),
      .max_bands = arguments.whole_number("--max-bands").value_or(Correlated().max_bands),
      .momentum = arguments.number("--momentum").value_or(0)};
  validate(settings);
  // A run that merely had momentum did not have correlated noise.
  const bool has_filter =
      settings.bands || settings.strength || settings.period || arguments.has("--max-bands");
  const Noise noise =
      parse_noise(arguments.text("--noise").value_or(has_filter ? "correlated" : "independent"));
  if (detail::correlated_in(noise) != nullptr) {
    return settings;
  }
  require(
      !has_filter && !arguments.has("--momentum"),
      "--bands, --strength, --period, --max-bands and --momentum apply only to --noise correlated");
  return noise;
}

std::string sampler_help() {
  std::string names;
  for (const Sampling& kind : detail::one_of_each<Sampling>()) {
    names += detail::text(names.empty() ? "" : ", ", name_of(kind));
  }
  return detail::text("How batches are really drawn: ", names, " or full_batch");
}

}  // namespace

std::vector<Flag> claim_flags(Given given) {
  return {
      {"--sampler", "NAME", sampler_help(), true},
      {"--dataset-size", "N", "Records in the dataset, up to 10^15"},
      {"--batch-size", "B", "Records in a global batch, or their expected number"},
      {"--sample-rate", "Q", "B / N, in place of the two sizes"},
      {"--max-batch-size", "M", "For truncated_poisson: the size to which batches are cut"},
      {"--drop-last", "", "For shuffle: an epoch leaves out its short last batch"},
      given == Given::epsilon
          ? Flag{"--epsilon", "E", "The target", true}
          : Flag{"--noise-multiplier", "X", "The noise's deviation over the clip norm", true},
      {"--noise-schedule", "F,F,...", "Factors on the noise, spread evenly over the run"},
      {"--noise", "NAME", "independent (default), or correlated, which the next four imply"},
      {"--bands", "P", "How many steps' draws make up one step's noise (default: chosen)"},
      {"--strength", "A", "How much of the last draw is taken back, below 1 (default: chosen)"},
      {"--period", "K", "A record's steps lie multiples of this apart (default: chosen)"},
      {"--max-bands", "P", "The most bands to choose (default: 16)"},
      {"--momentum", "M", "The optimizer's, to guide the choice (default: 0)"},
      {"--steps", "T", "Steps in the run, up to 10^12"},
      {"--epochs", "E", "Epochs of ceil(N / B) steps, in place of --steps"},
      {"--delta", "D", "Between 0 and 1, and well below 1 / N", true},
      {"--adjacency", "NAME", "add_remove, zero_out or replace_one (default: the sampler's own)"},
      {"--unit", "WORD", "What one record stands for, such as user (default: record)"},
      {"--account-as", "NAME", "Another sampler to account as, which is a mismatch"},
      {"--on-mismatch", "WHAT", "refuse (default), or warn and show both figures"},
      {"--accountant", "NAME", "pld (default) or rdp"},
      {"--claimed-epsilon", "E", "Exit with 1 unless this figure holds"},
  };
}

Sampling sampling_of(const Arguments& arguments) {
  const Sampling sampling = named_by(arguments, "--sampler");
  const detail::OwnSettings own = detail::own_settings_of(sampling);
  const detail::OwnSettings other =
      arguments.has("--account-as") ? detail::own_settings_of(named_by(arguments, "--account-as"))
                                    : own;
  require(!arguments.has("--max-batch-size") || own.max_batch_size.has_value() ||
              other.max_batch_size.has_value(),
          "--max-batch-size does not apply to ", name_of(sampling),
          "; if batches are cut, use --sampler truncated_poisson");
  require(!arguments.has("--drop-last") || own.drop_last.has_value() || other.drop_last.has_value(),
          "--drop-last applies only to shuffle, not to ", name_of(sampling));
  return sampling;
}

PlanOptions plan_options_of(const Arguments& arguments) {
  PlanOptions options{
      .delta = *arguments.number("--delta"),
      .steps = arguments.whole_number("--steps"),
      .epochs = arguments.number("--epochs"),
      .epsilon = arguments.number("--epsilon"),
      .noise_multiplier = arguments.number("--noise-multiplier"),
      .unit = arguments.text("--unit").value_or("record"),
      .on_mismatch = parse_on_mismatch(arguments.text("--on-mismatch").value_or("refuse")),
      .noise_schedule = arguments.numbers("--noise-schedule"),
      .accountant = parse_accountant(arguments.text("--accountant").value_or("pld")),
      .noise = noise_of(arguments)};
  if (const auto adjacency = arguments.text("--adjacency")) {
    options.adjacency = parse_adjacency(*adjacency);
  }
  if (arguments.has("--account-as")) {
    options.account_as = named_by(arguments, "--account-as");
  }
  return options;
}

std::optional<double> claimed_epsilon_of(const Arguments& arguments) {
  const auto claimed = arguments.number("--claimed-epsilon");
  require(claimed.value_or(0) >= 0, "--claimed-epsilon must be at least 0, got ",
          claimed.value_or(0));
  return claimed;
}

}  // namespace shoal::cli
