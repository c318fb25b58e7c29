// Wrote runs/cpp_*/ into the current directory, with what each checkpoint gave on loading. It is a
// hidden test case, which no test run selects, as a program of its own would read LibTorch's
// headers once more in every lint.

#include "../runs/runs.h"

// After LibTorch, which has a CHECK of its own.
#include <catch2/catch_test_macros.hpp>
#include <fstream>

namespace release_1::generator {

namespace fs = std::filesystem;

fs::path new_ledger(const std::string& name) {
  REQUIRE(fs::create_directory("cpp_" + name));
  return "cpp_" + name + "/ledger.jsonl";
}

// The processes of one run, one after another.
struct History {
  explicit History(const std::string& run_name) : name(run_name), ledger(new_ledger(run_name)) {
    // Nothing that is saved may equal what a fresh process has.
    run->model.gain.fill_(1.25);
    run->model.offset.fill_(0.5);
    if (run->settings.optimizer) {
      run->settings.optimizer->param_groups().front().options().set_lr(0.02);
    }
  }

  void save_after(std::int64_t steps, bool trainable_only = false) {
    run->take(steps);
    run->engine.save(checkpoint, {.extra = extra, .trainable_only = trainable_only});
    saved = run->state();
    if (trainable_only) {
      saved["weights"]["gain"] = {1.0, 1.0};
    }
  }

  // Leaves the ledger as it was on disk while the run was open.
  void crash_after(std::int64_t steps, std::uintmax_t torn_bytes = 0) const {
    run->take(steps);
    const std::uintmax_t on_disk = fs::file_size(ledger);
    run->engine.close();
    fs::resize_file(ledger, on_disk - torn_bytes);
  }

  void resume(const shoal::LoadOptions& options = {}) {
    run = std::make_unique<Run>(name, ledger);
    run->engine.load(checkpoint, options);
  }

  void record() const {
    run->engine.close();
    const fs::path copy = ledger.parent_path() / "copy.jsonl";
    fs::copy_file(ledger, copy);
    Run loaded(name, copy);
    const Json loaded_extra = described(loaded.engine.load(checkpoint));
    REQUIRE(loaded_extra == described(extra));
    REQUIRE(loaded.state() == saved);
    const std::int64_t taken = loaded.engine.steps_taken();
    Json record{{"state", loaded.state()},
                {"extra", loaded_extra},
                {"steps_taken", taken},
                {"report", Json::parse(loaded.engine.report().to_json())}};
    auto batches = loaded.take(loaded.engine.plan().steps() - taken);
    if (name == "shuffle") {
      batches.resize(kStepsPerEpoch - taken);
      record["rest_of_epoch"] = batches;
    }
    loaded.engine.close();
    record["audit_at_end"] = Json::parse(shoal::audit_ledger(copy).to_json());
    record["audit_at_end"].erase("ledger_checksum");
    fs::remove(copy);
    std::ofstream(ledger.parent_path() / "loaded.json") << record << '\n';
  }

  std::string name;
  fs::path ledger;
  fs::path checkpoint = ledger.parent_path() / "checkpoint.safetensors";
  shoal::SavedState extra{{{"average", torch::tensor({1.5, -2.0})}}, R"({"best": 0.8})"};
  std::unique_ptr<Run> run = std::make_unique<Run>(name, ledger);
  Json saved;
};

void write_checkpoints() {
  History poisson("poisson");
  poisson.save_after(3);
  poisson.crash_after(4);
  poisson.resume();
  poisson.save_after(2);
  poisson.record();

  History truncated("truncated_poisson");
  truncated.save_after(5);
  truncated.crash_after(2, /*torn_bytes=*/20);
  truncated.record();

  History fixed("fixed_size");
  fixed.save_after(3, /*trainable_only=*/true);
  fixed.crash_after(4);
  fixed.record();

  History shuffle("shuffle");
  shuffle.save_after(2);
  shuffle.crash_after(2, /*torn_bytes=*/20);
  shuffle.resume();
  shuffle.save_after(1);
  shuffle.crash_after(2);
  shuffle.record();

  History bins("balls_in_bins");
  bins.save_after(3);
  bins.record();

  History bare("no_optimizer");
  bare.save_after(3);
  bare.run->engine.close();
  fs::remove(bare.ledger);
  shoal::private_moments(
      bare.run->x,
      {.lower = {-1}, .upper = {1}, .delta = 1e-5, .epsilon = 0.5, .ledger = bare.ledger});
  bare.resume({.assume_no_lost_steps = true});
  bare.save_after(2);
  bare.record();
}

void write_mechanism() {
  const shoal::Plan plan(shoal::Shuffle{100, 5}, {.delta = 1e-5,
                                                  .steps = 40,
                                                  .noise_multiplier = 2.0,
                                                  .account_as = "poisson",
                                                  .on_mismatch = shoal::OnMismatch::warn,
                                                  .accountant = shoal::Accountant::rdp});
  shoal::Mechanism mechanism(
      plan, {.size = 2, .clip_norm = 1, .ledger = new_ledger("mechanism"), .purpose = "counts"});
  while (mechanism.steps_taken() < 3) {
    mechanism.step([](const at::Tensor& indices) { return torch::ones({indices.numel(), 2}); });
  }
}

void write_federated() {
  torch::nn::Linear model(3, 1);
  const fs::path ledger = new_ledger("federated");
  const shoal::Plan plan(shoal::Poisson{20, 5},
                         {.delta = 1e-5, .steps = 3, .epsilon = 4.0, .unit = "client"});
  for (const char* algorithm : {"fedavg", "scaffold"}) {
    shoal::FederatedEngine engine(model, plan,
                                  {.algorithm = shoal::parse_federated_algorithm(algorithm),
                                   .clip_norm = 0.5,
                                   .local_learning_rate = 0.1,
                                   .ledger = ledger});
    while (!engine.done()) {
      engine.step([&](std::int64_t client, std::int64_t /*local_step*/) {
        return model(torch::ones(3) * client).square().mean();
      });
    }
  }
}

void write_voided() {
  Run run("fixed_size", new_ledger("voided"));
  run.take(2);
  const auto mixing = [&](const at::Tensor& indices) {
    return run.model.forward(run.x.index({indices}).cumsum(0)).square().sum(1);
  };
  REQUIRE_THROWS_AS(run.engine.step(mixing), shoal::PrivacyError);
  REQUIRE_FALSE(run.engine.report().void_reason.empty());
}

TEST_CASE("write the runs of release 1", "[.generator]") {
  write_checkpoints();
  write_mechanism();
  write_federated();
  write_voided();
}

}  // namespace release_1::generator
