// Attacks shoal with gradient canaries, first as it is and then with planted faults. On one rank
// or many; see --help.

#include <CLI/CLI.hpp>
#include <cstdio>

#include "examples/support/example_main.h"
#include "examples/support/planted_faults.h"

namespace examples {
namespace {

struct AuditFlags {
  double epsilon = 2;
  double epochs = 10;
  std::optional<std::uint64_t> insecure_seed;
};

// True if the audit passes the honest engine, and refutes every fault.
bool audit_sampling(const shoal::Sampling& sampling, const AuditFlags& flags, bool prints) {
  const shoal::Plan plan(sampling,
                         {.delta = 1e-6, .epochs = flags.epochs, .epsilon = flags.epsilon});
  bool as_expected = true;
  std::vector<double> bounds;
  for (const Fault fault :
       {Fault::none, Fault::small_noise, Fault::no_clipping, Fault::repeated_noise}) {
    const shoal::Key key =
        flags.insecure_seed ? shoal::Key::insecure_from_seed(*flags.insecure_seed) : shoal::Key();
    const shoal::ScoreAudit audit = audit_with_fault(plan, fault, key);
    as_expected &= audit.findings.empty() == (fault == Fault::none);
    bounds.push_back(audit.epsilon_lower_bound);
  }
  if (prints) {
    std::printf("%-18s %8.2f %8.2f %12.2f %12.2f %12.2f\n", std::string(name_of(sampling)).c_str(),
                plan.epsilon(), bounds[0], bounds[1], bounds[2], bounds[3]);
  }
  return as_expected;
}

int audit_all(const AuditFlags& flags) {
  // The planted faults run without noise on purpose.
  shoal::set_warning_handler([](const shoal::PrivacyWarning&) {});
  const bool prints = shoal::World::from_launcher().rank() == 0;
  if (prints) {
    std::printf("Lower bounds on epsilon from 2000 canaries, at delta 1e-6 and 95%% confidence\n");
    std::printf("%-18s %8s %8s %12s %12s %12s\n", "sampler", "claimed", "honest", "noise / 10",
                "no clipping", "same noise");
  }
  bool as_expected = true;
  for (const shoal::Sampling& sampling : std::vector<shoal::Sampling>{
           shoal::Poisson{2000, 200}, shoal::TruncatedPoisson{2000, 200, 300},
           shoal::FixedSize{2000, 200}, shoal::Shuffle{2000, 200}, shoal::BallsInBins{2000, 200}}) {
    as_expected &= audit_sampling(sampling, flags, prints);
  }
  if (prints) {
    std::puts(as_expected ? "The honest engine stays below its claim, and every fault exceeds it."
                          : "The honest engine was refuted, or a fault went unseen.");
  }
  return as_expected ? 0 : 1;
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) {
  examples::AuditFlags flags;
  return examples::example_main(
      argc, argv, "A canary audit of shoal's engine, and of three planted faults",
      [&](CLI::App& app) {
        app.add_option("--epsilon", flags.epsilon, "The claim; the audit cannot show more than 6");
        app.add_option("--epochs", flags.epochs);
        app.add_option("--insecure-seed", flags.insecure_seed, "Makes the figures repeatable");
      },
      [&] { return examples::audit_all(flags); });
}
