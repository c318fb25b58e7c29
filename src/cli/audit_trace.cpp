#include <cmath>

#include "privacy/base/require.h"
#include "shoal/privacy/audit.h"
#include "src/cli/claim.h"

namespace shoal::cli {
namespace {

Outcome run_audit_trace(const Arguments& arguments) {
  detail::require(arguments.has("--dataset-size"),
                  "give --dataset-size: a log is checked record by record");
  const Sampling sampling = sampling_of(arguments);
  Report report = audit_trace(*arguments.text("FILE"), sampling, plan_options_of(arguments),
                              claimed_epsilon_of(arguments));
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
  return {"audit trace",
          "Hold a log of batches against the claimed sampler; steps default to the log's",
          "  shoal audit trace batches.csv --sampler poisson --dataset-size 320 \\\n"
          "      --batch-size 32 --noise-multiplier 1 --delta 1e-5\n",
          flags, run_audit_trace};
}

}  // namespace shoal::cli
