#include "privacy/ledger/contents.h"

#include "privacy/base/json_fields.h"
#include "shoal/privacy/errors.h"

namespace shoal::ledger {
namespace {

using detail::require;
using detail::text;

constexpr std::size_t kLongestHeader = 4096;
// A plan may list a noise factor for each step.
constexpr std::size_t kLongestLine = 256 << 20;
constexpr std::size_t kMostFindings = 20;

// Without what editors and version control add: a byte-order mark, CR, spaces.
std::string_view trimmed_line(std::string_view line) {
  if (line.starts_with("\xEF\xBB\xBF")) {
    line.remove_prefix(3);
  }
  line.remove_prefix(std::min(line.find_first_not_of(" \t\r"), line.size()));
  return line.substr(0, line.find_last_not_of(" \t\r") + 1);
}

void note_lost_steps(RunRecord& run, std::optional<std::int64_t> lost_steps, std::int64_t used) {
  require(lost_steps.value_or(0) <= used, "it has more lost steps than steps");
  run.lost_steps = lost_steps.value_or(run.lost_steps);
}

void apply_to(RunRecord& run, const CountEntry& entry) {
  using Type = CountEntry::Type;
  const bool is_exact = entry.type == Type::settle || entry.type == Type::close;
  require(run.open, "it counts steps of a run that was closed");
  require(entry.used >= run.used, "it takes back steps that were used: ", entry.used, " after ",
          run.used);
  // Only a settle entry may skip ahead.
  require(entry.type == Type::settle || entry.used <= run.charged, "it uses ", entry.used,
          " steps, of which only ", run.charged, " were charged beforehand");
  require(is_exact ? entry.charged == entry.used : entry.charged >= entry.used, "it charges ",
          entry.charged, " steps and uses ", entry.used);
  require(entry.type != Type::recover || entry.charged >= run.charged,
          "it recovers to fewer steps than were charged");
  require(entry.charged <= run.info.plan.steps(), "it charges ", entry.charged,
          " steps of a plan of ", run.info.plan.steps());
  note_lost_steps(run, entry.lost_steps, entry.used);
  run.charged_only_by_recovery = entry.type == Type::recover && !run.holds_its_plan();
  run.used = entry.used;
  run.charged = entry.charged;
  run.open = entry.type != Type::close;
  run.charged_for_torn_line |= entry.type == Type::recover;
  run.info.outside_updates |= entry.outside_updates;
  if (entry.independence) {
    run.info.independence = std::min(run.info.independence, *entry.independence);
  }
}

void apply_to(RunRecord& run, const ResumeEntry& entry) {
  require(entry.used >= run.charged, "it resumes at step ", entry.used, ", though ", run.charged,
          " were charged");
  require(entry.used <= run.info.plan.steps(), "it resumes past the plan's end");
  note_lost_steps(run, entry.lost_steps, entry.used);
  run.charged_only_by_recovery = false;
  run.used = run.charged = entry.used;
  run.open = true;
  ++run.resumes;
  run.info.clipping = entry.clipping;
  run.info.secure &= entry.secure;
  run.info.independence = std::min(run.info.independence, entry.independence);
  run.info.outside_updates |= entry.outside_updates;
  run.assumed_no_lost_steps |= entry.assumed_no_lost_steps;
}

void apply_to(RunRecord& run, const VoidEntry& entry) {
  if (run.void_reason.empty()) {
    run.void_reason = entry.reason;
  }
}

bool is_recovery(const Entry& entry) {
  const auto* count = std::get_if<CountEntry>(&entry.what);
  return count != nullptr && count->type == CountEntry::Type::recover;
}

}  // namespace

void Contents::read(std::string_view bytes) {
  for (auto end = bytes.find('\n'); end != bytes.npos; end = bytes.find('\n')) {
    const std::string_view line =
        pending_.empty() ? bytes.substr(0, end) : pending_.append(bytes.substr(0, end));
    read_line(line);
    size_ += std::ssize(line) + 1;
    ends_in_newline_ = true;
    pending_.clear();
    bytes.remove_prefix(end + 1);
  }
  pending_ += bytes;
  if (id_.empty() && pending_.size() > kLongestHeader) {
    refuse_as_foreign();
  }
  if (pending_.size() > kLongestLine) {
    throw FileError(text("ledger ", name_, " is damaged: line ", line_number_ + 1,
                         " is longer than the limit of 256 MiB"));
  }
}

void Contents::finish() {
  const std::string_view line = trimmed_line(pending_);
  // Several entries that lost their newlines are damage: one block would not cover them.
  const bool holds_several = line.find(R"({"type":)", 1) != line.npos;
  if (line.empty()) {
    pending_.clear();
  } else if (holds_several || nlohmann::json::accept(line)) {
    read_line(line);
    size_ += std::ssize(pending_);
    ends_in_newline_ = false;
    pending_.clear();
  } else if (id_.empty() && !line.starts_with(kSignature) && !kSignature.starts_with(line)) {
    refuse_as_foreign();
  }
}

void Contents::read_line(std::string_view line) {
  line_number_ += ends_in_newline_ ? 1 : 0;
  line = trimmed_line(line);
  if (line.empty()) {
    return;
  }
  const bool follows = chain_.follows(line);
  checksums_.emplace_back();
  chain_.last().copy(checksums_.back().data(), checksums_.back().size());

  const char* kind = "damaged";
  try {
    if (id_.empty()) {
      read_header(line);
    } else {
      const Entry entry = parse_entry(line);
      kind = "inconsistent";
      apply(entry);
    }
  } catch (const std::invalid_argument& error) {
    if (follows || kind == std::string_view("damaged")) {
      note_damage(kind, error.what());
      return;
    }
  }
  if (!follows) {
    note_damage("edited",
                "its checksum does not match, so it was changed, or lines before it were removed "
                "or moved");
  }
}

void Contents::read_header(std::string_view line) {
  try {
    const nlohmann::json header = detail::parse_json_object(line);
    require(detail::text_field(header, "format") == "shoal-ledger", "another format");
    const std::int64_t version = detail::count_field(header, "version");
    raise_version(version);
    std::string id = detail::text_field(header, "id");
    require(version >= 1 && !id.empty(), "no version or id");
    budget_ = budget_field(header);
    id_ = std::move(id);
  } catch (const std::invalid_argument&) {
    refuse_as_foreign();
  }
}

void Contents::raise_version(std::int64_t version) {
  if (version > kVersion) {
    throw FileError(text("ledger ", name_, " has format version ", version,
                         ", which is newer than this shoal's ", kVersion, "; upgrade shoal"));
  }
  version_ = std::max(version_, version);
}

void Contents::apply(const Entry& entry) {
  std::visit(
      [&]<typename What>(const What& what) {
        if constexpr (std::is_same_v<What, UpgradeEntry>) {
          raise_version(what.version);
        } else if constexpr (std::is_same_v<What, BeginEntry>) {
          require(entry.run == std::ssize(runs_) + 1, "it begins run ", entry.run, " after ",
                  runs_.size(), " runs");
          require(numbers_.emplace(what.id, entry.run).second, "it begins a run a second time");
          runs_.push_back(
              {.id = what.id, .info = what.info, .first_line = lines(), .last_line = lines()});
        } else {
          require(entry.run >= 1 && entry.run <= std::ssize(runs_), "it is about run ", entry.run,
                  ", which never began");
          RunRecord& run = runs_[entry.run - 1];
          apply_to(run, what);
          run.last_line = is_recovery(entry) ? run.last_line : lines();
        }
      },
      entry.what);
}

std::vector<Entry> Contents::recovery() const {
  std::vector<Entry> entries;
  for (std::int64_t number = 1; torn() && number <= std::ssize(runs_); ++number) {
    const RunRecord& run = runs_[number - 1];
    if (!run.open) {
      continue;
    }
    if (pending_.starts_with(kVoidPrefix)) {
      entries.push_back({number, VoidEntry{"a torn line of the ledger was going to void a run"}});
    }
    const std::int64_t planned = run.info.plan.steps();
    entries.push_back(
        {number, CountEntry{CountEntry::Type::recover, run.used,
                            std::min(planned, run.charged + largest_block(planned))}});
  }
  return entries;
}

std::vector<RunRecord> Contents::recovered_runs() const {
  std::vector<RunRecord> runs = runs_;
  for (const Entry& entry : recovery()) {
    if (const auto* count = std::get_if<CountEntry>(&entry.what)) {
      apply_to(runs[entry.run - 1], *count);
    } else {
      apply_to(runs[entry.run - 1], std::get<VoidEntry>(entry.what));
    }
  }
  return runs;
}

void Contents::require_intact() const {
  if (!damage_.empty()) {
    throw FileError(text("ledger ", name_, " is damaged at ", damage_.front().message,
                         ". Restore it from a copy; `shoal audit ledger` lists all the damage"));
  }
}

std::int64_t Contents::number_of(const std::string& run_id) const {
  const auto found = numbers_.find(run_id);
  return found == numbers_.end() ? 0 : found->second;
}

std::string Contents::checksum(std::int64_t line) const {
  const auto& digits = checksums_.at(line - 1);
  return {digits.begin(), digits.end()};
}

void Contents::note_damage(const char* kind, const std::string& cause) {
  if (damage_.size() < kMostFindings) {
    damage_.push_back({kind, text("line ", line_number_, ": ", cause)});
  } else if (damage_.size() == kMostFindings) {
    damage_.push_back({kind, text("line ", line_number_, " and perhaps later ones: not listed")});
  }
}

void Contents::refuse_as_foreign() const {
  throw FileError(text(name_, " is not a shoal ledger, or its first line is damaged: a ledger is ",
                       "UTF-8 text with one entry a line, and begins with ", kSignature));
}

}  // namespace shoal::ledger
