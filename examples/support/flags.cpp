#include "examples/support/flags.h"

#include <cmath>
#include <filesystem>
#include <stdexcept>

namespace examples {
namespace {

void add_privacy_flags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Privacy");
  app.add_option("--epsilon", flags.epsilon, "The budget; the noise is calibrated to it");
  app.add_option("--delta", flags.delta, "The delta of the guarantee");
  app.add_option("--epochs", flags.epochs, "Passes over the data; may be a fraction");
  app.add_option("--batch-size", flags.batch_size, "The logical batch, over all ranks");
  app.add_option("--sampler", flags.sampler,
                 "poisson, truncated_poisson, fixed_size, shuffle or balls_in_bins");
  app.add_option("--max-batch-size", flags.max_batch_size,
                 "The cap of truncated_poisson; by default six deviations above the batch size");
  app.add_option("--noise", flags.noise,
                 "independent, or correlated, which makes shuffle about as accurate as poisson");
  shoal::Correlated& filter = flags.correlated;
  app.add_option("--bands", filter.bands, "Of correlated noise; chosen if left out");
  app.add_option("--strength", filter.strength, "Of correlated noise; chosen if left out");
  app.add_option("--period", filter.period, "Of correlated noise; chosen if left out");
  app.add_option("--max-bands", filter.max_bands, "The most bands to choose");
  app.add_option("--account-as", flags.account_as, "Another sampler to account as: a mismatch");
  app.add_option("--on-mismatch", flags.on_mismatch, "refuse or warn");
  app.add_option("--insecure-seed", flags.insecure_seed, "Repeats a run, with no guarantee");
}

void add_training_flags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Training");
  app.add_option("--clip-norm", flags.clip_norm, "The bound on one example's gradient");
  app.add_option("--learning-rate", flags.learning_rate,
                 "Of SGD with a momentum of 0.9; by default 4, or more with correlated noise");
  app.add_option("--physical-batch-size", flags.physical_batch_size,
                 "The most examples in memory at once; it changes speed only");
  app.add_option("--timeout", flags.timeout, "The longest wait for another rank, in seconds");
}

void add_file_flags(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Files");
  app.add_option("--data", flags.data, "The directory of the four IDX files");
  app.add_option("--output", flags.output, "Where the model goes, for torch::load");
  app.add_option("--ledger", flags.ledger, "Records every step before it runs");
  app.add_option("--checkpoint", flags.checkpoint,
                 "Saved at the start, after each epoch, and on Ctrl-C or SIGTERM");
  CLI::Option* resume =
      app.add_option(
             "--resume", flags.resume,
             "Goes on from this file, or else from --checkpoint. Starts anew if there is none yet")
          ->expected(0, 1);
  app.add_flag("--assume-no-lost-steps", flags.assume_no_lost_steps,
               "Resumes without the ledger, on your word that no step came after the checkpoint")
      ->needs(resume);
  app.add_flag("--json", flags.json, "Prints the result as one JSON object");
}

void require_distinct_files(const Flags& flags) {
  const auto same = [](const std::string& left, const std::string& right) {
    return !left.empty() && !right.empty() &&
           std::filesystem::weakly_canonical(std::filesystem::absolute(left)) ==
               std::filesystem::weakly_canonical(std::filesystem::absolute(right));
  };
  if (same(flags.output, flags.ledger) || same(flags.output, flags.checkpoint) ||
      same(flags.output, flags.resume) || same(flags.ledger, flags.checkpoint)) {
    throw std::invalid_argument("--output, --ledger and --checkpoint must be different files");
  }
}

void complete(Flags& flags, bool resumes) {
  if (resumes && flags.resume.empty()) {
    if (flags.checkpoint.empty()) {
      throw std::invalid_argument("--resume needs a file, or --checkpoint");
    }
    flags.resume = flags.checkpoint;
  }
  if (flags.checkpoint.empty()) {
    flags.checkpoint = flags.resume;
  }
  if (const double rate = flags.learning_rate.value_or(0); !std::isfinite(rate) || rate < 0) {
    throw std::invalid_argument("--learning-rate must be finite and at least 0");
  }
  require_distinct_files(flags);
}

}  // namespace

void declare_flags(CLI::App& app, Flags& flags) {
  app.footer("On two ranks: torchrun --no-python --nproc-per-node 2 build/bin/fashion_mnist");
  app.option_defaults()->take_last();
  add_privacy_flags(app, flags);
  add_training_flags(app, flags);
  add_file_flags(app, flags);
  app.final_callback([&] { complete(flags, app.count("--resume") > 0); });
}

}  // namespace examples
