#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "privacy/base/descriptor.h"
#include "privacy/ledger/contents.h"

namespace shoal::ledger {

// The whole of a ledger, as it is now. A torn line is left for the caller to recover.
Contents read_contents(const std::filesystem::path& path);

// A ledger that is open for writing, perhaps in several processes at once. They take turns through
// a lock on byte 0, and the writer of run n holds a lock on byte n.
class File {
 public:
  // Creates it if need be, and then with `budget` and at least `version`. Throws FileError if it is
  // unwritable, damaged or no ledger.
  explicit File(const std::filesystem::path& path, const std::optional<BudgetTerms>& budget = {},
                std::int64_t version = 1);

  // Reads what others have added, then appends the entries that `decide` returns, durably. If
  // that fails, it throws FileError and the file is as it was.
  void append(const std::function<std::vector<Entry>(const Contents&)>& decide);
  // The same turn, with nothing to add.
  void inspect(const std::function<void(const Contents&)>& look);
  // Reads what others have added.
  void refresh();
  const Contents& contents() const { return contents_; }

  // False if the run has another writer.
  bool claim(std::int64_t run);
  void release(std::int64_t run);
  // Only within append() or inspect(), as it takes the run's lock for a moment.
  bool has_other_writer(std::int64_t run) const;
  // Throws PrivacyError in a forked child.
  void require_own_process() const;
  bool inherited() const { return descriptor_.inherited(); }

 private:
  void catch_up();
  void write(const std::vector<Entry>& entries);

  detail::Descriptor descriptor_;
  std::filesystem::path path_;
  Contents contents_;
  std::optional<BudgetTerms> budget_if_new_;
  std::int64_t version_if_new_;
  std::set<std::int64_t> claimed_;
  // A failed write could not be undone, so what the file says is unknown.
  bool in_doubt_ = false;
};

}  // namespace shoal::ledger
