#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "privacy/ledger/entry.h"

namespace shoal::ledger {

// What the entries say about one run.
struct RunRecord {
  std::string id;
  RunInfo info;
  std::int64_t used = 0;
  std::int64_t charged = 0;
  // Not closed: it is still going, or it crashed.
  bool open = true;
  std::int64_t resumes = 0;
  bool assumed_no_lost_steps = false;
  bool charged_for_torn_line = false;
  std::string void_reason;
  // Charged, but not in the weights.
  std::int64_t lost_steps = 0;
  // It had no step before a torn line was recovered.
  bool charged_only_by_recovery = false;
  // Of the entries that its writers made.
  std::int64_t first_line = 0;
  std::int64_t last_line = 0;

  // Its whole plan counts against a budget, for good.
  bool holds_its_plan() const { return charged > 0 && !charged_only_by_recovery; }
};

// Replays a ledger's bytes, which may arrive in any pieces and go on later.
class Contents {
 public:
  // `name` stands for the file in messages.
  explicit Contents(std::string name) : name_(std::move(name)) {}

  // Throws FileError if they are no ledger, or one of a newer version. Damage is only noted.
  void read(std::string_view bytes);
  // At the end of the file, where the last line may lack its newline or be torn.
  void finish();
  // Forgets a torn line, so that reading can go on from size().
  void drop_torn_line() { pending_.clear(); }

  // The entries that put a torn line on the safe side, whatever it was going to say. A torn
  // line lowers no level of independence: the step that it was written for was never released.
  std::vector<Entry> recovery() const;
  // runs(), as they will be once the next writer has added those entries.
  std::vector<RunRecord> recovered_runs() const;
  // Throws std::invalid_argument if the entry contradicts those before it.
  void apply(const Entry& entry);
  // Throws FileError if there is any damage.
  void require_intact() const;

  const std::string& name() const { return name_; }
  // Empty until the header is read.
  const std::string& id() const { return id_; }
  std::int64_t version() const { return version_; }
  const std::optional<BudgetTerms>& budget() const { return budget_; }
  const std::vector<RunRecord>& runs() const { return runs_; }
  // 0 if there is no such run.
  std::int64_t number_of(const std::string& run_id) const;
  const std::vector<Finding>& damage() const { return damage_; }
  bool torn() const { return !pending_.empty(); }
  bool ends_in_newline() const { return ends_in_newline_; }
  // In bytes, without a torn line.
  std::int64_t size() const { return size_; }
  // Without blank ones.
  std::int64_t lines() const { return static_cast<std::int64_t>(checksums_.size()); }
  // Of a line, counted from 1.
  std::string checksum(std::int64_t line) const;

 private:
  void read_line(std::string_view line);
  void read_header(std::string_view line);
  void raise_version(std::int64_t version);
  void note_damage(const char* kind, const std::string& cause);
  [[noreturn]] void refuse_as_foreign() const;

  std::string name_;
  std::string id_;
  std::int64_t version_ = 1;
  std::optional<BudgetTerms> budget_;
  std::vector<RunRecord> runs_;
  std::unordered_map<std::string, std::int64_t> numbers_;
  std::vector<Finding> damage_;
  ChecksumChain chain_;
  std::vector<std::array<char, 16>> checksums_;
  std::string pending_;
  std::int64_t size_ = 0;
  std::int64_t line_number_ = 0;
  bool ends_in_newline_ = true;
};

}  // namespace shoal::ledger
