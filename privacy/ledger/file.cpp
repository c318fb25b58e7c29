#include "privacy/ledger/file.h"

#include <fcntl.h>

#include <optional>

#include "privacy/base/mounts.h"
#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"

namespace shoal::ledger {
namespace {

using detail::Descriptor;
using detail::text;

class Turn {
 public:
  Turn(const Descriptor& descriptor, Descriptor::Lock lock) : descriptor_(descriptor) {
    descriptor_.lock(0, lock);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { descriptor_.unlock(0); }

 private:
  const Descriptor& descriptor_;
};

void read_to_end(const Descriptor& descriptor, Contents& contents) {
  std::vector<char> buffer(1 << 16);
  while (const std::size_t count = descriptor.read(buffer)) {
    contents.read({buffer.data(), count});
  }
  contents.finish();
}

}  // namespace

Contents read_contents(const std::filesystem::path& path) {
  const Descriptor descriptor(path, O_RDONLY, "ledger " + path.string());
  std::optional<Turn> turn;
  try {
    turn.emplace(descriptor, Descriptor::Lock::shared);
  } catch (const FileError&) {  // NOLINT(bugprone-empty-catch)
    // Where there are no locks, there is no writer to wait for either.
  }
  Contents contents(path.string());
  read_to_end(descriptor, contents);
  return contents;
}

File::File(const std::filesystem::path& path, const std::optional<BudgetTerms>& budget,
           std::int64_t version)
    : descriptor_(path, O_RDWR | O_CREAT, "ledger " + path.string()),
      path_(std::filesystem::absolute(path)),
      contents_(path.string()),
      budget_if_new_(budget),
      version_if_new_(version) {
  if (!S_ISREG(descriptor_.status().st_mode)) {
    throw FileError(text("cannot write ledger ", path.string(), ": it is not a regular file"));
  }
  if (!descriptor_.has_locks()) {
    throw FileError(
        text("cannot write ledger ", path.string(),
             ": its file system has no locks, so two writers could erase each other's "
             "steps. Keep the ledger elsewhere, or mount Lustre with the option flock"));
  }
  if (const auto option = detail::option_that_hides_locks(path_)) {
    warn(text(
        "The ledger ", path.string(), " is on a file system that is mounted with ", *option,
        ", so other hosts do not see its locks. If two hosts write to it at once, steps can "
        "go missing from it, and its budget can be overspent. Write from one host at a time."));
  }
  inspect([](const Contents&) {});
  detail::sync_directory_of(std::filesystem::canonical(path_));
}

void File::append(const std::function<std::vector<Entry>(const Contents&)>& decide) {
  require_own_process();
  const Turn turn(descriptor_, Descriptor::Lock::exclusive);
  catch_up();
  if (contents_.id().empty() || contents_.torn()) {
    write(contents_.recovery());
  }
  const std::vector<Entry> entries = decide(contents_);
  if (!entries.empty()) {
    write(entries);
  }
}

void File::inspect(const std::function<void(const Contents&)>& look) {
  append([&](const Contents& contents) {
    look(contents);
    return std::vector<Entry>{};
  });
}

bool File::claim(std::int64_t run) {
  if (!descriptor_.try_lock(run)) {
    return false;
  }
  claimed_.insert(run);
  return true;
}

void File::release(std::int64_t run) {
  descriptor_.unlock(run);
  claimed_.erase(run);
}

bool File::has_other_writer(std::int64_t run) const {
  if (claimed_.contains(run)) {
    return false;
  }
  if (!descriptor_.try_lock(run)) {
    return true;
  }
  descriptor_.unlock(run);
  return false;
}

void File::refresh() {
  require_own_process();
  const Turn turn(descriptor_, Descriptor::Lock::shared);
  catch_up();
}

void File::require_own_process() const {
  if (inherited()) {
    throw PrivacyError(text("this process was forked from the writer of ledger ", contents_.name(),
                            ", and a run has one writer; make the engine after the fork"));
  }
}

void File::catch_up() {
  if (in_doubt_) {
    throw FileError(text("an earlier write to ledger ", contents_.name(),
                         " failed and could not be undone; restart, and resume from a checkpoint"));
  }
  if (!descriptor_.is_at(path_) || descriptor_.status().st_size < contents_.size()) {
    throw FileError(text("ledger ", contents_.name(), " was removed, replaced or cut during the ",
                         "run, so further steps would go unrecorded"));
  }
  contents_.drop_torn_line();
  descriptor_.seek(contents_.size());
  read_to_end(descriptor_, contents_);
  contents_.require_intact();
}

void File::write(const std::vector<Entry>& entries) {
  ChecksumChain chain;
  std::string lines = contents_.ends_in_newline() ? "" : "\n";
  if (contents_.id().empty()) {
    lines += chain.seal(header_body(detail::random_id(), budget_if_new_, version_if_new_));
  } else {
    chain.restart_from(contents_.checksum(contents_.lines()));
  }
  std::int64_t version = contents_.version();
  for (const Entry& entry : entries) {
    if (version_needed_by(entry) > version) {
      version = version_needed_by(entry);
      lines += chain.seal(body_of({entry.run, UpgradeEntry{version}}));
    }
    lines += chain.seal(body_of(entry));
  }

  // A torn line is overwritten, not cut off first, so that the file never says less than it did.
  const bool over_torn_line = contents_.torn();
  try {
    descriptor_.seek(contents_.size());
    descriptor_.write(lines);
    if (descriptor_.status().st_size > contents_.size() + std::ssize(lines)) {
      descriptor_.truncate(contents_.size() + std::ssize(lines));
    }
    descriptor_.sync();
  } catch (const FileError&) {
    in_doubt_ = true;
    if (!over_torn_line) {
      descriptor_.truncate(contents_.size());
      in_doubt_ = false;
    }
    throw;
  }
  contents_.drop_torn_line();
  contents_.read(lines);
  contents_.require_intact();
}

}  // namespace shoal::ledger
