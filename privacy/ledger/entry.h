#pragma once

#include <algorithm>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "privacy/base/sha256.h"
#include "privacy/ledger/writer.h"
#include "shoal/privacy/ledger.h"

// The lines of a ledger, as docs/ledger.md defines them.
namespace shoal::ledger {

// The newest that can be read. A ledger states the oldest whose readers would not misread it.
inline constexpr std::int64_t kVersion = 3;
// How every ledger begins.
inline constexpr std::string_view kSignature = R"({"format":"shoal-ledger",)";
// Enough of a line to tell that it voids a run.
inline constexpr std::string_view kVoidPrefix = R"({"type":"v)";

// The most steps that one entry reserves. It depends on the plan alone: a size that followed the
// clock would put a trace of the secret batch sizes into the ledger.
inline std::int64_t largest_block(std::int64_t planned_steps) {
  return std::clamp<std::int64_t>((planned_steps + 31) / 32, 1, 256);
}

// What the header of a ledger from create_ledger() holds.
struct BudgetTerms {
  BudgetOptions limit;
  double order;
};

struct BeginEntry {
  std::string id;
  RunInfo info;
};

struct CountEntry {
  enum class Type { reserve, settle, close, recover };
  Type type;
  // Never falls.
  std::int64_t used;
  // What the run has spent if no later entry says otherwise.
  std::int64_t charged;
  // Only where the run's level falls.
  std::optional<Independence> independence;
  bool outside_updates = false;
  // Only where steps are skipped.
  std::optional<std::int64_t> lost_steps;
};

struct ResumeEntry {
  std::int64_t used;
  std::string clipping;
  bool secure;
  bool assumed_no_lost_steps;
  Independence independence;
  bool outside_updates = false;
  // The first release did not record them.
  std::optional<std::int64_t> lost_steps;
};

struct VoidEntry {
  std::string reason;
};

// The entries from here on need a reader of this version.
struct UpgradeEntry {
  std::int64_t version;
};

struct Entry {
  // Counted from 1.
  std::int64_t run;
  std::variant<BeginEntry, CountEntry, ResumeEntry, VoidEntry, UpgradeEntry> what;
};

// The oldest version whose readers would not misread it.
std::int64_t version_needed_by(const Entry& entry);

// A line's body is all that comes before its checksum field.
std::string header_body(std::string_view ledger_id, const std::optional<BudgetTerms>& budget = {},
                        std::int64_t version = 1);
std::string body_of(const Entry& entry);
// Throws std::invalid_argument with the cause.
Entry parse_entry(std::string_view line);
// The budget in a header, if it states one. Throws std::invalid_argument.
std::optional<BudgetTerms> budget_field(const nlohmann::json& header);
// The level in an entry or a position, if it states one. Throws std::invalid_argument.
std::optional<Independence> independence_field(const nlohmann::json& fields);
// False if it is left out. Throws std::invalid_argument.
bool outside_updates_field(const nlohmann::json& fields);

// Whether a ledger spells them alike: it cannot hold bytes that are not UTF-8.
bool same_unit(const std::string& first, const std::string& second);

// Each line's checksum covers its body and the checksum before it.
class ChecksumChain {
 public:
  // The whole line, with its newline.
  std::string seal(std::string body);
  // Whether `line` follows on. Either way the chain goes on from the checksum that it states, so
  // that one changed line is reported once.
  bool follows(std::string_view line);

  const std::string& last() const { return last_; }
  void restart_from(const std::string& checksum) { last_ = checksum; }

 private:
  std::string checksum_of(std::string_view body);

  detail::Sha256 hash_;
  std::string last_;
};

}  // namespace shoal::ledger
