#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "shoal/privacy/plan.h"
#include "shoal/privacy/report.h"

namespace shoal::ledger {

// What the ledger says about a run. Public parameters only.
struct RunInfo {
  Plan plan;
  std::string purpose = "training";
  // In words, as configured: "flat, norm 0.1".
  std::string clipping;
  // False if the key came from a seed.
  bool secure = true;
  // The weakest level so far. A run that traces its losses starts at `traced`.
  Independence independence = Independence::assumed;
  // The weights were also trained between the steps, without noise.
  bool outside_updates = false;
};

// Where a run stood, for a checkpoint to record. It holds no secret.
struct Position {
  std::string run_id;
  std::int64_t steps = 0;
  bool secure = true;
  bool assumed_no_lost_steps = false;
  std::string void_reason;
  // The ledger's identity, its length in lines and that line's checksum. Empty without a ledger.
  std::string ledger_id;
  std::int64_t line = 0;
  std::string checksum;
  Independence independence = Independence::assumed;
  bool outside_updates = false;
  // How many of `steps` are not in the weights.
  std::int64_t lost_steps = 0;

  bool operator==(const Position&) const = default;
  std::string to_json() const;
  // Throws FileError if the text is not what to_json() writes.
  static Position from_json(std::string_view json);
};

// One run's count of steps, which nothing can rewind. Rank 0 keeps it, with or without a file.
//
// Every method that writes throws FileError if the entry did not reach the disk, and leaves the
// count as it was, so that the call can be repeated. Not thread-safe. A forked child's copy refuses
// to write, and gives nothing back.
class Writer {
 public:
  // Creates or checks the file: throws FileError if it is unwritable, damaged or no ledger. The run
  // is entered on its first use, so a writer that goes on to resume() leaves no empty run behind.
  //
  // A run that does not fit the ledger's budget is refused with PrivacyError: here, unless the
  // ledger has a run with this plan to resume, and in any case by the method that would enter it.
  // Both may also warn, before anything is written.
  Writer(const std::optional<std::filesystem::path>& path, RunInfo info);
  Writer(Writer&&) noexcept;
  Writer& operator=(Writer&&) = delete;
  // Calls close(). If that fails, the reserved steps stay charged.
  ~Writer();

  // Steps used, lost or skipped so far, which is also the next fresh step's number (from 0).
  std::int64_t steps() const;
  // How many of steps() were lost or skipped, and so are not in the weights.
  std::int64_t lost_steps() const;

  // Returns once step `step` is charged on disk; mostly at once, as steps are reserved in blocks.
  // `step` must be steps(), or steps() - 1 to retry a step that this writer charged and that
  // released nothing. Throws PrivacyError for any other, past the plan's end, or after close().
  void charge(std::int64_t step);

  // Takes back charge(0), if that is all that the run was charged and no checkpoint has counted it.
  // The step must have released nothing.
  void give_back_first_step();

  // Moves steps() forward to `steps`, or to the plan's end if that is earlier. Skipped steps count
  // as spent. After resume(), some samplers need this to reach the next epoch or period.
  void skip_to(std::int64_t steps);

  // Records for good that a step reached only `level`, unless the run is already that low. Call it
  // before that step is released: the level is on disk when it returns. Throws PrivacyError if
  // the level would fall after close().
  void lower_independence(Independence level);

  // Records for good that the weights were also trained without noise. report() shows it even if
  // the write fails, and the call may then be repeated.
  void record_outside_updates();

  // Records for good that the guarantee does not hold. `reason` must not depend on the data.
  // report() shows it even if the write fails.
  void void_run(const std::string& reason);

  // For a checkpoint. Gives back the unused part of the block first, so that a run killed just
  // after saving loses no step.
  Position position();

  // Takes over the run that `position` is from, and returns the new steps(): at least
  // position.steps, and more if steps were lost. It goes on with `saved_plan`, the checkpoint's,
  // which the caller has compared with its own by differences_beyond_rounding(). The caller must
  // use fresh noise and sampling keys from here on. Steps that this writer charged to
  // another run stay in the ledger under that run. The run goes on at the weakest independence of
  // the position, the ledger and this writer.
  //
  // Throws PrivacyError, and changes nothing, if the run has another writer, if the ledger is
  // shorter than the position or differs from it, or if this is not the run's ledger (or there is
  // none) and `assume_no_lost_steps` is false.
  std::int64_t resume(const Position& position, const Plan& saved_plan,
                      bool assume_no_lost_steps = false);

  // A clean stop: gives back the unused steps and lets another writer take the run. Idempotent.
  void close();

  // make_report() at steps(), with the clipping, `secure`, the independence, any void reason, what
  // was assumed on a resume, and the file's budget, other runs and totals. Works after close().
  Report report() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal::ledger
