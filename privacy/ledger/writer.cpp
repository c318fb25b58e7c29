#include "privacy/ledger/writer.h"

#include <set>
#include <utility>

#include "privacy/base/require.h"
#include "privacy/ledger/admission.h"
#include "privacy/ledger/file.h"
#include "privacy/ledger/summary.h"
#include "privacy/ledger/totals.h"
#include "shoal/privacy/errors.h"

namespace shoal::ledger {
namespace {

using detail::text;
using CountType = CountEntry::Type;

[[noreturn]] void refuse_without_ledger(const std::string& situation) {
  throw PrivacyError(text(situation, ". Only the run's ledger knows of steps taken after the ",
                          "checkpoint was saved: pass it as `ledger`, or, if there were none, load "
                          "with assume_no_lost_steps"));
}

void require_reaches(const Contents& contents, const Position& position) {
  if (position.line > contents.lines()) {
    throw PrivacyError(text("ledger ", contents.name(),
                            " is shorter than the checkpoint recorded (", contents.lines(),
                            " lines against ", position.line,
                            "): it was cut, or is an old copy; resume with the whole ledger"));
  }
  if (position.line < 1 || contents.checksum(position.line) != position.checksum) {
    throw PrivacyError(text("ledger ", contents.name(), " differs at line ", position.line,
                            " from the one that the checkpoint recorded; resume with that one"));
  }
}

void add_later_progress(Report& report, const RunRecord& entered) {
  if (entered.charged > report.steps) {
    report.caveats.push_back(
        text("the ledger has charged this run ", entered.charged, " steps by now"));
  }
}

std::int64_t lost_since(const Position& position, const RunRecord& resumed) {
  return position.lost_steps + resumed.used - position.steps;
}

}  // namespace

class Writer::State {
 public:
  State(const std::optional<std::filesystem::path>& path, RunInfo info)
      : own_info(info), run{detail::random_id(), std::move(info)} {
    if (path) {
      // An older reader then asks for an upgrade, where it would call a later line damaged.
      file.emplace(*path, std::nullopt, version_needed_by({0, BeginEntry{run.id, run.info}}));
      announce(run, Arrival::undecided);
    }
  }

  enum class Arrival { undecided, fresh, resumed };

  // Refuses or warns of a run that the file lacks. The warnings come after the turn, as a handler
  // may read the ledger; so admission is decided once more when the run is entered.
  void announce(const RunRecord& subject, Arrival arrival) {
    const Plan& plan = subject.info.plan;
    std::vector<std::optional<std::string>> warnings;
    file->inspect([&](const Contents& contents) {
      if (contents.number_of(subject.id) != 0 ||
          (arrival == Arrival::undecided && has_resumable_run(contents, plan))) {
        return;
      }
      require_admission(*file, subject);
      warnings = {unit_warning(contents, plan), void_budget_warning(contents),
                  arrival == Arrival::fresh ? restart_warning(*file, plan) : std::nullopt};
    });
    for (const auto& warning : warnings) {
      if (warning && !given_warnings.contains(*warning)) {
        warn(*warning);
        given_warnings.insert(*warning);
      }
    }
  }

  // Appends a count, after the run's first entry and its void entry if the file lacks them.
  void record(const std::optional<CountEntry>& count) {
    if (!file) {
      return;
    }
    append_to_own_run([&](const Contents&, std::int64_t) {
      return count ? std::optional<Entry>({0, *count}) : std::nullopt;
    });
  }

  template <typename Decide>
  void append_to_own_run(const Decide& decide) {
    if (number == 0 && run.open) {
      announce(run, Arrival::fresh);
    }
    append_as(run, number, decide);
  }

  // `claimed` is the run's number if this writer holds it, else 0; it is set on success.
  template <typename Decide>
  void append_as(const RunRecord& subject, std::int64_t& claimed, const Decide& decide) {
    std::int64_t newly_claimed = 0;
    try {
      file->append([&](const Contents& contents) {
        const std::int64_t known = contents.number_of(subject.id);
        const std::int64_t target = known != 0 ? known : std::ssize(contents.runs()) + 1;
        std::optional<Entry> last = decide(contents, known);
        if (claimed == 0) {
          if (!file->claim(target)) {
            throw PrivacyError(text("run ", target, " of ledger ", contents.name(),
                                    " has another writer; stop or close that engine first"));
          }
          newly_claimed = target;
          if (subject.open) {
            require_admission(*file, subject);
          }
        }
        std::vector<Entry> entries;
        if (known == 0) {
          entries.push_back({target, BeginEntry{subject.id, subject.info}});
        }
        if (!subject.void_reason.empty() &&
            (known == 0 || contents.runs()[known - 1].void_reason.empty())) {
          entries.push_back({target, VoidEntry{subject.void_reason}});
        }
        if (last) {
          entries.push_back({target, std::move(last->what)});
        }
        return entries;
      });
    } catch (...) {
      if (newly_claimed != 0) {
        file->release(newly_claimed);
      }
      throw;
    }
    claimed = std::max(claimed, newly_claimed);
  }

  void settle(std::int64_t steps, std::optional<std::int64_t> lost_steps = {}) {
    record(CountEntry{
        .type = CountType::settle, .used = steps, .charged = steps, .lost_steps = lost_steps});
    run.lost_steps = lost_steps.value_or(run.lost_steps);
    run.used = run.charged = steps;
    steps_since_settling = 0;
  }

  // Repeats the file's counts: the very step at which the level fell may depend on the data.
  void record_remark(std::optional<Independence> level, bool outside_updates) {
    if (!file) {
      return;
    }
    append_to_own_run([&](const Contents& contents, std::int64_t known) {
      const RunRecord& entered = known != 0 ? contents.runs()[known - 1] : run;
      return std::optional<Entry>({0, CountEntry{CountType::reserve, entered.used, entered.charged,
                                                 level, outside_updates}});
    });
  }

  void require_open() const {
    if (!run.open) {
      throw PrivacyError("the run is closed, so it can take no more steps");
    }
    if (file) {
      file->require_own_process();
    }
  }

  // Brings `resumed` up to what the file knows, and enters the resumption.
  std::int64_t take_over(RunRecord& resumed, const Position& position, bool assume) {
    std::int64_t claimed = resumed.id == run.id ? number : 0;
    const bool is_held = claimed != 0;
    if (assume) {
      announce(resumed, Arrival::resumed);
    }
    append_as(resumed, claimed, [&](const Contents& contents, std::int64_t known) {
      const bool is_its_ledger = position.ledger_id == contents.id();
      if (is_its_ledger) {
        require_reaches(contents, position);
      } else if (!assume) {
        refuse_without_ledger(position.ledger_id.empty()
                                  ? "the checkpoint is from a run that kept no ledger"
                                  : text(contents.name(), " is not the checkpoint's ledger"));
      }
      resumed.assumed_no_lost_steps |= !is_its_ledger;
      if (known != 0) {
        merge(resumed, contents.runs()[known - 1], is_held);
      }
      resumed.lost_steps = lost_since(position, resumed);
      return std::optional<Entry>(
          {0, ResumeEntry{resumed.used, resumed.info.clipping, resumed.info.secure,
                          resumed.assumed_no_lost_steps, resumed.info.independence,
                          resumed.info.outside_updates, resumed.lost_steps}});
    });
    return claimed;
  }

  // Adds what else is known of the same run. Only its own writer knows that a block went unused.
  static void merge(RunRecord& resumed, const RunRecord& known, bool is_held) {
    if (const auto differences = known.info.plan.differences(resumed.info.plan);
        !differences.empty()) {
      throw PrivacyError("the ledger has another plan for this run: " + differences.front());
    }
    resumed.used = resumed.charged = std::max(resumed.used, is_held ? known.used : known.charged);
    resumed.info.secure &= known.info.secure;
    resumed.info.independence = std::min(resumed.info.independence, known.info.independence);
    resumed.info.outside_updates |= known.info.outside_updates;
    resumed.assumed_no_lost_steps |= known.assumed_no_lost_steps;
    resumed.charged_for_torn_line |= known.charged_for_torn_line;
    if (resumed.void_reason.empty()) {
      resumed.void_reason = known.void_reason;
    }
  }

  RunInfo own_info;
  RunRecord run;
  std::optional<File> file;
  // The run's number in the file while this writer holds it, else 0.
  std::int64_t number = 0;
  // Blocks double from here, so a crash is charged at most twice the steps that it lost.
  std::int64_t steps_since_settling = 0;
  bool may_retry = false;
  bool wrote_outside_updates = false;
  // Steps of runs that this writer left for another, and that no file knows of.
  std::int64_t abandoned_steps = 0;
  std::set<std::string> given_warnings;
};

Writer::Writer(const std::optional<std::filesystem::path>& path, RunInfo info)
    : state_(std::make_unique<State>(path, std::move(info))) {}

Writer::Writer(Writer&&) noexcept = default;

Writer::~Writer() {
  try {
    if (state_) {
      close();
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // The reserved steps stay charged, which is the safe side.
  }
}

std::int64_t Writer::steps() const {
  return state_->run.used;
}

std::int64_t Writer::lost_steps() const {
  return state_->run.lost_steps;
}

void Writer::charge(std::int64_t step) {
  State& state = *state_;
  RunRecord& run = state.run;
  state.require_open();
  if (state.may_retry && step == run.used - 1) {
    return;
  }
  if (step != run.used) {
    throw PrivacyError(text("step ", step, " cannot be charged: the next one is ", run.used));
  }
  const std::int64_t planned = run.info.plan.steps();
  if (step >= planned) {
    throw PrivacyError(text("the plan's ", planned, " steps are used up; more steps need a new ",
                            "plan, and add to epsilon"));
  }
  if (step >= run.charged) {
    const std::int64_t block =
        std::clamp<std::int64_t>(state.steps_since_settling, 1, largest_block(planned));
    const std::int64_t charged = std::min(planned, step + block);
    state.record(CountEntry{CountType::reserve, step, charged});
    run.charged = charged;
  }
  ++run.used;
  ++state.steps_since_settling;
  state.may_retry = true;
}

void Writer::give_back_first_step() {
  State& state = *state_;
  if (state.may_retry && state.run.used == 1 && state.steps_since_settling == 1) {
    state.settle(0);
    state.may_retry = false;
  }
}

void Writer::skip_to(std::int64_t steps) {
  steps = std::min(steps, state_->run.info.plan.steps());
  if (steps > state_->run.used) {
    state_->require_open();
    state_->settle(steps, state_->run.lost_steps + steps - state_->run.used);
    state_->may_retry = false;
  }
}

void Writer::lower_independence(Independence level) {
  State& state = *state_;
  if (level < state.run.info.independence) {
    state.require_open();
    state.record_remark(level, /*outside_updates=*/false);
    state.run.info.independence = level;
  }
  // For any run that this writer goes on to resume.
  state.own_info.independence = std::min(state.own_info.independence, level);
}

void Writer::record_outside_updates() {
  State& state = *state_;
  state.run.info.outside_updates = true;
  if (!state.wrote_outside_updates) {
    state.require_open();
    state.record_remark(std::nullopt, /*outside_updates=*/true);
    state.wrote_outside_updates = true;
  }
}

void Writer::void_run(const std::string& reason) {
  State& state = *state_;
  if (state.run.void_reason.empty()) {
    state.run.void_reason = reason.empty() ? "no reason was given" : reason;
  }
  state.record(std::nullopt);
  if (!state.run.open && state.file) {
    state.file->release(std::exchange(state.number, 0));
  }
}

Position Writer::position() {
  State& state = *state_;
  const RunRecord& run = state.run;
  if (run.open) {
    state.settle(run.used);
  }
  Position position{run.id, run.used, run.info.secure, run.assumed_no_lost_steps, run.void_reason};
  position.independence = run.info.independence;
  position.outside_updates = run.info.outside_updates;
  position.lost_steps = run.lost_steps;
  if (state.file) {
    const Contents& contents = state.file->contents();
    position.ledger_id = contents.id();
    position.line = contents.lines();
    position.checksum = contents.checksum(position.line);
  }
  return position;
}

std::int64_t Writer::resume(const Position& position, const Plan& saved_plan,
                            bool assume_no_lost_steps) {
  State& state = *state_;
  if (position.steps > saved_plan.steps()) {
    throw PrivacyError(
        text("the checkpoint is at step ", position.steps, " of a plan of ", saved_plan.steps()));
  }
  RunRecord resumed{position.run_id, state.own_info, position.steps, position.steps};
  resumed.info.plan = saved_plan;
  resumed.info.secure &= position.secure;
  resumed.info.independence = std::min(resumed.info.independence, position.independence);
  resumed.info.outside_updates = position.outside_updates;
  resumed.assumed_no_lost_steps = position.assumed_no_lost_steps;
  resumed.void_reason = position.void_reason;
  const bool is_same_run = resumed.id == state.run.id;
  if (is_same_run) {
    State::merge(resumed, state.run, /*is_held=*/true);
  }

  std::int64_t number = 0;
  if (state.file) {
    if (state.number != 0) {
      state.settle(state.run.used);
    }
    number = state.take_over(resumed, position, assume_no_lost_steps);
    if (!is_same_run) {
      try {
        close();
      } catch (const FileError&) {  // NOLINT(bugprone-empty-catch)
        // The run that is left was just settled, so its count is right without this entry.
      }
    }
  } else {
    if (!assume_no_lost_steps) {
      refuse_without_ledger("this engine has no ledger");
    }
    resumed.assumed_no_lost_steps = true;
    state.abandoned_steps += is_same_run ? 0 : state.run.used;
    resumed.lost_steps = lost_since(position, resumed);
  }
  state.run = std::move(resumed);
  state.number = number;
  state.wrote_outside_updates = state.run.info.outside_updates;
  state.steps_since_settling = 0;
  state.may_retry = false;
  return steps();
}

void Writer::close() {
  State& state = *state_;
  if (state.number != 0 && !state.file->inherited()) {
    state.record(CountEntry{CountType::close, state.run.used, state.run.used});
    state.file->release(std::exchange(state.number, 0));
  }
  state.run.open = false;
}

Report Writer::report() const {
  State& state = *state_;
  RunRecord own = state.run;
  own.charged = own.used;
  Report report = report_on(own);
  if (state.abandoned_steps > 0) {
    report.warnings.push_back(text("Before it loaded this run, the engine took ",
                                   state.abandoned_steps, " steps of another, not counted here."));
    report.caveats.emplace_back("steps that the engine took before loading are not counted");
  }
  if (!state.file) {
    return report;
  }
  try {
    state.file->refresh();
  } catch (const std::runtime_error& error) {
    report.warnings.push_back(text("The ledger cannot be read: ", error.what(), "."));
    report.caveats.emplace_back("the ledger cannot be read, and may hold more");
    return report;
  }
  const Contents& contents = state.file->contents();
  std::vector<RunRecord> runs = contents.recovered_runs();
  const Subject subject = own.open ? Subject::live : Subject::recorded;
  report.run = contents.number_of(own.id);
  if (report.run == 0) {
    runs.push_back(std::move(own));
    report.run = std::ssize(runs);
  } else if (own.open) {
    runs[report.run - 1] = std::move(own);
  } else {
    // Another writer may have taken the run further.
    add_later_progress(report, runs[report.run - 1]);
  }
  add_totals(report, runs, contents.budget(), subject);
  return report;
}

}  // namespace shoal::ledger
