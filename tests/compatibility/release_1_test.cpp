// Holds this build to what release 1 wrote and documented. tests/python/test_compatibility_*.py
// does so for the Python package and the command.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_container_properties.hpp>
#include <set>

#include "tests/compatibility/release_1/programs/programs.h"
#include "tests/compatibility/release_1/runs/runs.h"
#include "tests/support/files.h"
#include "tests/support/paths.h"
#include "tests/support/warnings.h"

namespace shoal::testing {
namespace {

using Catch::Matchers::IsEmpty;
using release_1::Json;
using Differences = std::vector<std::string>;

// Another processor rounds otherwise, which can move the accountant's grid.
constexpr double kEpsilonTolerance = 1e-4;

std::filesystem::path run_directory(const std::string& name) {
  return data_file("../compatibility/release_1/runs") / name;
}

Json json_file(const std::filesystem::path& path) {
  REQUIRE(std::filesystem::exists(path));
  return Json::parse(bytes_of(path));
}

bool is_prose(const std::string& key) {
  static const std::set<std::string> keys{"assumptions", "clipping",    "message",
                                          "not_covered", "void_reason", "total_epsilon_note",
                                          "warnings"};
  return keys.contains(key);
}

// What a report has lost or changed. It may gain keys, and reword its prose.
Differences differences(const Json& released, const Json& now, const std::string& key = "") {
  Differences found;
  const auto descend = [&](const Json& before, const Json& after, const std::string& inner) {
    std::ranges::copy(differences(before, after, inner), std::back_inserter(found));
  };
  bool same = true;
  if (is_prose(key)) {
    const auto blank = [](const Json& prose) { return prose.empty() || prose == Json(""); };
    same = now.type() == released.type() && (blank(released) || !blank(now));
  } else if (released.is_object() && now.is_object()) {
    for (const auto& [inner, value] : released.items()) {
      descend(value, now.value(inner, Json()), inner);
    }
  } else if (released.is_array() && now.is_array() && released.size() == now.size()) {
    for (std::size_t i = 0; i < released.size(); ++i) {
      descend(released[i], now[i], key);
    }
  } else if (key.find("epsilon") != std::string::npos && released.is_number() && now.is_number()) {
    const double figure = released;
    same = std::abs(now.get<double>() - figure) <= kEpsilonTolerance * figure;
  } else {
    same = now == released;
  }
  if (!same) {
    found.push_back(key + ": " + released.dump() + " became " + now.dump());
  }
  return found;
}

Differences differences(const Json& released, const Report& now) {
  return differences(released, Json::parse(now.to_json()));
}

// A fresh process, with a copy of a run's ledger, that has loaded the run's checkpoint.
struct Loaded {
  Loaded(const std::string& language, const std::string& name)
      : directory(run_directory(language + "_" + name)),
        released(json_file(directory / "loaded.json")),
        run(name, copied_ledger()),
        extra(run.engine.load(directory / "checkpoint.safetensors")) {}

  std::filesystem::path copied_ledger() const {
    put_bytes(ledger, bytes_of(directory / "ledger.jsonl"));
    return ledger;
  }

  CapturedWarnings warnings;
  ScratchDirectory scratch;
  std::filesystem::path ledger = scratch / "ledger.jsonl";
  std::filesystem::path directory;
  Json released;
  release_1::Run run;
  SavedState extra;
};

// The documented programs write to the current directory.
struct InScratchDirectory {
  InScratchDirectory() { std::filesystem::current_path(scratch / "."); }
  InScratchDirectory(const InScratchDirectory&) = delete;
  InScratchDirectory& operator=(const InScratchDirectory&) = delete;
  ~InScratchDirectory() {
    std::error_code ignored;
    std::filesystem::current_path(previous, ignored);
  }

  ScratchDirectory scratch;
  std::filesystem::path previous = std::filesystem::current_path();
};

}  // namespace

TEST_CASE("release 1: each ledger gives the figures that it gave") {
  const std::string language = GENERATE("cpp", "python");
  const std::string name =
      GENERATE("poisson", "truncated_poisson", "fixed_size", "shuffle", "balls_in_bins",
               "no_optimizer", "mechanism", "federated", "voided");
  CAPTURE(language, name);
  const std::filesystem::path directory = run_directory(language + "_" + name);
  const Json runs = json_file(directory / "reported.json");
  REQUIRE_FALSE(runs.empty());
  std::int64_t number = 0;
  for (const Json& run : runs) {
    const Report report = report_ledger(directory / "ledger.jsonl", ++number);
    CHECK_THAT(differences(run.at("report"), report), IsEmpty());
    CHECK_THAT(differences(run.at("plan"), Json::parse(report.plan->to_json())), IsEmpty());
    CHECK_THAT(differences(run.at("audit"), audit_ledger(directory / "ledger.jsonl", number)),
               IsEmpty());
  }
}

TEST_CASE("release 1: each checkpoint loads, and its run goes on to the end") {
  using Case = std::pair<std::string, std::string>;
  // An optimizer's state loads only in the language that saved it.
  const auto [language, name] =
      GENERATE(Case{"cpp", "poisson"}, Case{"cpp", "truncated_poisson"}, Case{"cpp", "fixed_size"},
               Case{"cpp", "shuffle"}, Case{"cpp", "balls_in_bins"}, Case{"cpp", "no_optimizer"},
               Case{"python", "no_optimizer"});
  INFO(language + "_" + name);
  Loaded loaded(language, name);
  const Json& released = loaded.released;
  Engine& engine = loaded.run.engine;
  CHECK(loaded.run.state() == released.at("state"));
  CHECK(Json::parse(loaded.extra.json) == Json{{"best", 0.8}});
  if (language == "cpp") {
    CHECK(release_1::described(loaded.extra) == released.at("extra"));
  }
  REQUIRE(engine.steps_taken() == released.at("steps_taken"));
  CHECK_THAT(differences(released.at("report"), engine.report()), IsEmpty());

  auto batches = loaded.run.take(engine.plan().steps() - engine.steps_taken());
  CHECK(engine.done());
  if (name == "shuffle") {
    batches.resize(released.at("rest_of_epoch").size());
    CHECK(Json(batches) == released.at("rest_of_epoch"));
  }
  const bool moved = loaded.run.state().at("weights") != released.at("state").at("weights");
  CHECK(moved == (name != "no_optimizer"));
  CHECK(loaded.run.model.layer->weight.isfinite().all().item<bool>());
  engine.close();
  CHECK_THAT(differences(released.at("audit_at_end"), audit_ledger(loaded.ledger)), IsEmpty());
}

TEST_CASE("release 1: a report may gain keys and change its words, but not its figures") {
  const Json released =
      json_file(run_directory("cpp_truncated_poisson") / "reported.json")[0]["audit"];
  const double epsilon = released.at("epsilon");
  const auto changed_by = [&](const Json& patch) {
    Json now = released;
    now.merge_patch(patch);
    return differences(released, now).size();
  };
  CHECK(changed_by(
            {{"new", 1}, {"warnings", {"other words"}}, {"epsilon", epsilon * (1 - 1e-6)}}) == 0);
  CHECK(changed_by({{"epsilon", epsilon * (1 - 1e-3)}}) == 1);
  CHECK(changed_by({{"epsilon", "inf"}}) == 1);
  CHECK(changed_by({{"steps", 5}}) == 1);
  CHECK(changed_by({{"delta", nullptr}, {"assumptions", nullptr}}) == 2);
  CHECK(changed_by({{"findings", Json::array()}}) == 1);
}

TEST_CASE_METHOD(InScratchDirectory, "release 1: the documented training program learns") {
  torch::manual_seed(0);
  torch::nn::Sequential model(torch::nn::Linear(2, 2));
  const torch::Tensor x = torch::randn({60'000, 2});
  const torch::Tensor y = x.argmax(1);
  const Report report = release_1::programs::training(model, x, y);
  CHECK(report.steps == 1200);
  CHECK((report.epsilon > 2.99 && report.epsilon <= 3));
  CHECK(model->forward(x).argmax(1).eq(y).sum().item<std::int64_t>() > 57'000);
}

TEST_CASE_METHOD(InScratchDirectory, "release 1: the other documented programs run") {
  namespace programs = release_1::programs;
  // The noise's deviation is 0.0007.
  const torch::Tensor mean = programs::private_mean(10'000, torch::full({10'000, 2}, 0.5));
  CHECK((mean - 0.5).abs().max().item<double>() < 0.01);
  CHECK(report_ledger("run.ledger").steps == 1);

  release_1::Run run("poisson", "run.jsonl");
  run.take(1);
  CHECK(programs::save_and_load(run.engine, torch::ones(1)) ==
        Json::parse(R"({"json": {"best": 0.8}, "tensors": {"average": [1.0]}})"));

  const std::vector<torch::Tensor> batches = programs::own_loop(3);
  REQUIRE(batches.size() == 6);
  CHECK(batches.back().numel() == 12);

  torch::nn::Sequential model(torch::nn::Linear(2, 2));
  const torch::Device device = programs::place(model);
  CHECK(model->parameters().front().device() == device);

  const double epsilon = programs::planned_epsilon(Poisson{60'000, 600});
  CHECK((epsilon > 2.99 && epsilon <= 3));
  CHECK(programs::second_of_three().indices() == std::vector<std::int64_t>{4, 5, 6});
}

}  // namespace shoal::testing
