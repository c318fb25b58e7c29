#include <algorithm>
#include <cmath>
#include <iterator>

#include "privacy/base/require.h"
#include "shoal/privacy/audit.h"
#include "src/cli/claim.h"

namespace shoal::cli {
namespace {

std::vector<Flag> format_flags() {
  return {
      {"--step-column", "NAME", "The column or key with the steps (default: step)"},
      {"--index-column", "NAME", "The column or key with the records (default: index)"},
      {"--epoch-column", "NAME", "The one with the epochs, if steps restart (default: epoch)"},
      {"--first-index", "I", "The index of the dataset's first record: 0 (default) or 1"},
      {"--padding-index", "I", "An index, such as -1, that only fills up a batch"},
      {"--local-indices", "", "Each rank's indices count within its own part of the dataset"},
      {"--step-labels", "", "Step numbers such as 100, 110, 120 give only the order"},
      {"--steps-restart", "", "A new epoch begins wherever a rank's step number falls"},
      {"--as-written", "", "Report findings even if another reading of the log has none"},
  };
}

TraceFormat format_of(const Arguments& arguments) {
  return {.step_column = arguments.text("--step-column").value_or(""),
          .index_column = arguments.text("--index-column").value_or(""),
          .epoch_column = arguments.text("--epoch-column").value_or(""),
          .first_index = arguments.whole_number("--first-index").value_or(0),
          .padding_index = arguments.whole_number("--padding-index"),
          .local_indices = arguments.has("--local-indices"),
          .step_labels = arguments.has("--step-labels"),
          .steps_restart = arguments.has("--steps-restart"),
          .as_written = arguments.has("--as-written")};
}

Outcome run_audit_trace(const Arguments& arguments) {
  detail::require(arguments.has("--dataset-size"),
                  "give --dataset-size: a log is checked record by record");
  const Sampling sampling = sampling_of(arguments);
  Report report = audit_trace(*arguments.text("FILE"), sampling, plan_options_of(arguments),
                              claimed_epsilon_of(arguments), format_of(arguments));
  const double rate =
      static_cast<double>(report.batch_size) / static_cast<double>(report.dataset_size);
  if (std::abs(arguments.number("--sample-rate").value_or(rate) / rate - 1) > 1e-4) {
    report.warnings.push_back(detail::text(
        "the log was held against a rate of ", rate, ", which gives a whole batch size of ",
        report.batch_size, ". A long log may show the difference as a batch_size finding."));
  }
  return report;
}

}  // namespace

Command audit_trace_command() {
  std::vector<Flag> flags = claim_flags(Given::noise_multiplier);
  flags.insert(flags.begin(),
               {"FILE", "",
                "CSV (step,rank,index) or JSON Lines (step, rank, indices); rank is optional, and "
                "- is standard input. The log is secret. At most 50 million rows and 4 GB",
                true});
  std::ranges::copy(format_flags(), std::back_inserter(flags));
  return {"audit trace",
          "Hold a log of batches against the claimed sampler; steps default to the log's",
          "  shoal audit trace batches.csv --sampler poisson --dataset-size 320 \\\n"
          "      --batch-size 32 --noise-multiplier 1 --delta 1e-5\n",
          flags, run_audit_trace};
}

}  // namespace shoal::cli
