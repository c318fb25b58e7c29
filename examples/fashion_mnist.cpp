// Trains a CNN on Fashion-MNIST with differential privacy, on one rank or many. See --help.

#include <torch/torch.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <iostream>

#include "examples/support/cnn.h"
#include "examples/support/dataset.h"
#include "examples/support/example_main.h"
#include "examples/support/flags.h"
#include "examples/support/progress.h"
#include "shoal/shoal.h"

namespace examples {
namespace {

constexpr double kMomentum = 0.9;

std::atomic<shoal::Engine*> engine_to_stop = nullptr;

// While it lives, Ctrl-C and SIGTERM end the run after a whole step, so that it is still saved.
struct StopOnSignals {
  explicit StopOnSignals(shoal::Engine& engine) {
    engine_to_stop = &engine;
    for (const int signal : {SIGINT, SIGTERM}) {
      std::signal(signal, [](int) {
        if (shoal::Engine* running = engine_to_stop) {
          running->request_stop();
        }
      });
    }
  }
  ~StopOnSignals() { engine_to_stop = nullptr; }
};

shoal::Noise noise_of(const Flags& flags) {
  shoal::Correlated settings = flags.correlated;
  if (std::holds_alternative<shoal::Correlated>(shoal::parse_noise(flags.noise))) {
    settings.momentum = kMomentum;
    return settings;
  }
  if (settings != shoal::Correlated{}) {
    throw std::invalid_argument(
        "--bands, --strength, --period and --max-bands need --noise correlated");
  }
  return shoal::Independent{};
}

shoal::Plan make_plan(const Flags& flags, std::int64_t dataset_size) {
  const auto batch = static_cast<double>(std::max<std::int64_t>(flags.batch_size, 0));
  const auto cap = std::min(static_cast<double>(dataset_size), batch + 6 * std::sqrt(batch));
  shoal::PlanOptions options{.delta = flags.delta,
                             .epochs = flags.epochs,
                             .epsilon = flags.epsilon,
                             .on_mismatch = shoal::parse_on_mismatch(flags.on_mismatch),
                             .noise = noise_of(flags)};
  if (!flags.account_as.empty()) {
    options.account_as = flags.account_as;
  }
  return {shoal::parse_sampling(flags.sampler, dataset_size, flags.batch_size,
                                flags.max_batch_size.value_or(std::llround(cap))),
          options};
}

// Noise that is taken back again allows longer steps, and the more so the less of it there is.
double default_learning_rate(const shoal::Plan& plan) {
  const bool is_correlated = std::holds_alternative<shoal::Correlated>(plan.noise());
  return is_correlated ? std::min(12.0, 6 * std::sqrt(plan.epsilon() / 3)) : 4;
}

// Runs before any privacy is spent, so that a slip in a path loses nothing.
void check_files(const Flags& flags) {
  const bool existed = std::filesystem::exists(flags.output);
  if (!std::ofstream(flags.output, std::ios::app)) {
    throw shoal::FileError("cannot write " + flags.output + ". Give --output another path");
  }
  if (!existed) {
    std::filesystem::remove(flags.output);
  }
  if (flags.resume.empty() && std::filesystem::exists(flags.checkpoint)) {
    throw shoal::FileError(flags.checkpoint +
                           " exists. Pass --resume to go on from it, or remove it to start anew");
  }
  if (!flags.checkpoint.empty() && flags.ledger.empty() && !flags.assume_no_lost_steps) {
    shoal::warn("Without --ledger, a checkpoint resumes only under --assume-no-lost-steps.");
  }
}

at::Tensor flat_weights(const torch::nn::Module& model) {
  std::vector<at::Tensor> parts;
  for (const at::Tensor& parameter : model.parameters()) {
    parts.push_back(parameter.detach().flatten());
  }
  return torch::cat(parts);
}

// Returns a running average of the weights, over about the last sixteenth of the steps. It evens
// out some of the noise, and costs no privacy, since the guarantee covers every step's weights.
at::Tensor train(shoal::Engine& engine, const torch::nn::Module& model,
                 const shoal::LossFunction& loss_fn, const Flags& flags) {
  at::Tensor average = flat_weights(model);
  const shoal::SaveOptions with_average{.extra = {.tensors = {{"average", average}}}};
  const auto save = [&] {
    if (!flags.checkpoint.empty()) {
      engine.save(flags.checkpoint, with_average);
    }
  };
  if (!flags.checkpoint.empty()) {
    const shoal::LoadOptions trust{.assume_no_lost_steps = flags.assume_no_lost_steps};
    // A second file is named in order to be read, so it must be there.
    const shoal::SavedState extra =
        flags.resume.empty() || flags.resume == flags.checkpoint
            ? engine.start_or_resume(flags.checkpoint, with_average, trust)
            : engine.load(flags.resume, trust);
    average.copy_(extra.tensors.empty() ? flat_weights(model) : extra.tensors.front().second);
  }
  std::optional<Progress> progress;
  if (engine.world().rank() == 0) {
    progress.emplace(engine.plan(), engine.steps_taken());
  }
  while (!engine.done()) {
    const shoal::StepResult result = engine.step(loss_fn);
    average.lerp_(flat_weights(model), 16 / (15 + static_cast<double>(result.step)));
    if (progress) {
      progress->show(result);
    }
    if (result.step % engine.plan().steps_per_epoch() == 0) {
      save();
    }
  }
  save();
  engine.close();
  return average;
}

// The model sees pixels in [-1, 1], which suits tanh and takes no statistic of the data.
at::Tensor logits(torch::nn::Sequential& model, const Dataset& data, const at::Tensor& indices) {
  return model->forward(data.images(indices).mul_(2).sub_(1));
}

// Each rank takes a share of the test set. Every image counts once, on any number of ranks.
double accuracy(torch::nn::Sequential& model, const Dataset& data, const shoal::World& world) {
  const auto metrics = [&](const at::Tensor& indices) -> shoal::NamedTensors {
    return {{"correct", logits(model, data, indices).argmax(1).eq(data.labels(indices))}};
  };
  const auto results = shoal::evaluate(metrics, data.size(), {.process_group = world});
  return results.at("correct").sum().item<double>() / static_cast<double>(data.size());
}

void save_model(torch::nn::Sequential& model, const std::string& path) {
  model->to(at::kCPU);
  std::ofstream file(path, std::ios::binary);
  torch::save(model, file);
  if (!file.flush()) {
    throw shoal::FileError("cannot write the model to " + path);
  }
}

void print_result(shoal::Report report, double test_accuracy, const Flags& flags) {
  if (report.steps < report.planned_steps) {
    std::cerr << "Stopped after step " << report.steps
              << (flags.checkpoint.empty() ? ".\n" : ". Add --resume to go on.\n");
  }
  if (flags.json) {
    report.details.push_back({"test_accuracy", test_accuracy});
    std::cout << report.to_json() << '\n';
    return;
  }
  std::cout << "Test accuracy: " << std::fixed << std::setprecision(2) << 100 * test_accuracy
            << "%\nModel: " << flags.output << "\n\n"
            << report << '\n';
}

void run(const Flags& flags) {
  const auto world = shoal::World::from_launcher(shoal::Seconds{flags.timeout});
  if (world.rank() == 0) {
    check_files(flags);
  } else {
    shoal::set_warning_handler([](const shoal::PrivacyWarning&) {});
  }
  const Dataset training(flags.data, "train", world.device());
  const Dataset test(flags.data, "t10k", world.device());

  shoal::EngineOptions options{
      .clip_norm = flags.clip_norm,
      .physical_batch_size = flags.physical_batch_size,
      .process_group = world,
      .private_loss = shoal::PrivateLoss{.upper = 4, .budget_share = 0.01}};
  if (!flags.ledger.empty()) {
    options.ledger = flags.ledger;
  }
  if (flags.insecure_seed) {
    torch::manual_seed(*flags.insecure_seed);
    options.key = shoal::Key::insecure_from_seed(*flags.insecure_seed);
  }
  torch::nn::Sequential model = make_cnn();
  model->to(world.device());
  const shoal::Plan plan = make_plan(flags, training.size());
  const double learning_rate = flags.learning_rate.value_or(default_learning_rate(plan));
  torch::optim::SGD optimizer(model->parameters(),
                              torch::optim::SGDOptions(learning_rate).momentum(kMomentum));
  shoal::Engine engine(model, optimizer, plan, options);
  const StopOnSignals stop_on_signals(engine);

  const auto loss_fn = [&](const at::Tensor& indices) {
    return cross_entropies(logits(model, training, indices), training.labels(indices));
  };
  const at::Tensor average = train(engine, *model, loss_fn, flags);
  torch::nn::utils::vector_to_parameters(average, model->parameters());

  const double test_accuracy = accuracy(model, test, world);
  if (world.rank() == 0) {
    print_result(engine.report(), test_accuracy, flags);
    save_model(model, flags.output);
  }
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) {
  examples::Flags flags;
  return examples::example_main(
      argc, argv, "Trains a small CNN on Fashion-MNIST with differential privacy.",
      [&](CLI::App& app) { examples::declare_flags(app, flags); },
      [&] {
        examples::run(flags);
        return 0;
      });
}
