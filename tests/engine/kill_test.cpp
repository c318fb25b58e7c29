#include <random>
#include <set>
#include <thread>

#include "tests/engine/resumable.h"

// One run is killed again and again, and each life resumes from whatever the last one left.
namespace shoal::testing {
namespace {

constexpr std::int64_t kRecordsInKillTest = 60;

struct Kill {
  int ranks;
  int victim;
  // The clock starts at this step of the life, or else at the save that follows that step.
  int step;
  bool at_save;
  std::chrono::microseconds delay;
};

// The file is a witness that does not rely on shoal: a line for each release, written first.
void note_release(const std::filesystem::path& path, const Json& line) {
  std::ofstream(path, std::ios::app) << line.dump() + "\n";
}

void live_until_killed(const ScratchDirectory& scratch, const Plan& plan, const Kill& kill,
                       int rank) {
  Regression task(kRecordsInKillTest, 20'000);
  std::optional<Engine> engine;
  Optimizer optimizer(task.optimizer);
  std::set<std::int64_t> records;
  optimizer.step = [&] {
    note_release(scratch / "releases",
                 {{"step", engine->steps_taken() - 1}, {"rank", rank}, {"records", records}});
    task.optimizer.step();
  };
  engine.emplace(
      task.model, optimizer, plan,
      EngineOptions{.clip_norm = 1.0, .key = seeded_key(), .ledger = scratch / "ledger"});
  const auto with_weights = [&] { return SaveOptions{.extra = {{{"weights", task.weights()}}}}; };
  const auto save = [&] { engine->save(scratch / "checkpoint", with_weights()); };
  const SavedState extra = engine->start_or_resume(scratch / "checkpoint", with_weights());
  if (!extra.tensors.at(0).second.equal(task.weights())) {
    throw std::runtime_error("the checkpoint mixes two saves");
  }

  const auto start_clock = [&](bool now) {
    if (now && rank == kill.victim) {
      std::thread([delay = kill.delay] {
        std::this_thread::sleep_for(delay);
        ::kill(getpid(), SIGKILL);
      }).detach();
    }
  };
  try {
    for (int step = 0; !engine->done(); ++step) {
      start_clock(step == kill.step && !kill.at_save);
      records.clear();
      engine->step([&](const at::Tensor& indices) {
        std::ranges::copy(values_of<std::int64_t>(indices), std::inserter(records, records.end()));
        return task.losses(indices);
      });
      start_clock(step == kill.step && kill.at_save);
      if (step % 7 == 6 || (step == kill.step && kill.at_save)) {
        save();
      }
    }
  } catch (const DistributedError&) {  // NOLINT(bugprone-empty-catch): the other rank was killed.
  }
}

void check_releases(const ScratchDirectory& scratch, const Plan& plan) {
  std::set<std::pair<std::int64_t, int>> steps;
  std::set<std::pair<std::int64_t, std::int64_t>> records_by_epoch;
  const bool has_epochs = !std::holds_alternative<Poisson>(plan.sampling());
  std::ifstream releases(scratch / "releases");
  for (std::string line; std::getline(releases, line);) {
    const Json release = Json::parse(line);
    const std::int64_t step = release["step"];
    REQUIRE(steps.emplace(step, release["rank"]).second);
    for (const std::int64_t record : has_epochs ? release["records"] : Json::array()) {
      REQUIRE(records_by_epoch.emplace(step / steps_per_epoch(plan.sampling()), record).second);
    }
  }
  // No step's number comes twice, so the last one bounds how many were applied.
  const Report audit = audit_ledger(scratch / "ledger");
  CHECK(audit.findings->empty());
  CHECK(audit.steps > (steps.empty() ? -1 : steps.rbegin()->first));
  CHECK_FALSE(audit.total_epsilon);
}

// Returns how many kills came in mid-save.
int kill_repeatedly(const Sampling& sampling, int kills, unsigned seed) {
  const ScratchDirectory scratch;
  const Plan plan = plan_with_noise(sampling, 3000, 5);
  std::mt19937 random(seed);
  int in_mid_save = 0;
  for (int life = 0; life < kills; ++life) {
    const int ranks = life % 3 == 1 ? 2 : 1;
    const bool at_save = life % 2 == 0;
    const Kill kill{ranks, static_cast<int>(random() % ranks), static_cast<int>(random() % 10),
                    at_save, std::chrono::microseconds(random() % (at_save ? 3'000 : 20'000))};
    CAPTURE(seed, life);
    const auto survivors = run_ranks(ranks, [&](int rank) {
      live_until_killed(scratch, plan, kill, rank);
      return Json("survived");
    });
    CHECK(survivors[kill.victim].is_null());
    in_mid_save += std::filesystem::exists(scratch / ".checkpoint.partial") ? 1 : 0;
    check_releases(scratch, plan);
  }
  Regression task(kRecordsInKillTest, 20'000);
  Engine last(task.model, task.optimizer, plan, {.clip_norm = 1.0, .ledger = scratch / "ledger"});
  CHECK_NOTHROW(last.load(scratch / "checkpoint"));
  return in_mid_save;
}

}  // namespace

TEST_CASE("a killed run's checkpoint loads, and its ledger counts every step that was applied") {
  kill_repeatedly(Shuffle{kRecordsInKillTest, 6}, 6, 1);
  kill_repeatedly(Poisson{kRecordsInKillTest, 6}, 4, 2);
}

TEST_CASE("the same for 200 kills", "[.all-kills]") {
  const std::vector<Sampling> samplings{Poisson{kRecordsInKillTest, 6},
                                        Shuffle{kRecordsInKillTest, 6},
                                        BallsInBins{kRecordsInKillTest, 6}};
  int in_mid_save = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    in_mid_save += kill_repeatedly(samplings[seed % 3], 10, seed);
  }
  WARN(in_mid_save << " of the 200 kills came in mid-save");
  CHECK(in_mid_save > 0);
}

}  // namespace shoal::testing
