#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <optional>
#include <string>

#include "shoal/privacy/noise.h"

namespace examples {

// The command line of fashion_mnist. An empty text stands for a flag that was left out.
struct Flags {
  double epsilon = 3;
  double delta = 1e-5;
  double epochs = 10;
  std::int64_t batch_size = 1024;
  std::string sampler = "poisson";
  std::optional<std::int64_t> max_batch_size;
  std::string noise = "independent";
  shoal::Correlated correlated;
  std::string account_as;
  std::string on_mismatch = "refuse";
  std::optional<std::uint64_t> insecure_seed;

  double clip_norm = 0.1;
  std::optional<double> learning_rate;
  std::int64_t physical_batch_size = 256;
  double timeout = 600;

  std::string data = FASHION_MNIST_DIRECTORY;
  std::string output = "fashion_mnist.pt";
  std::string ledger;
  std::string checkpoint;
  std::string resume;
  bool assume_no_lost_steps = false;
  bool json = false;
};

// Parsing then fills in `flags`, and throws std::invalid_argument if they do not fit together.
void declare_flags(CLI::App& app, Flags& flags);

}  // namespace examples
