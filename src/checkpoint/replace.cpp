#include "src/checkpoint/replace.h"

#include <fcntl.h>

#include <optional>
#include <random>

#include "privacy/base/mounts.h"
#include "privacy/base/require.h"
#include "privacy/ledger/entry.h"
#include "shoal/privacy/errors.h"

namespace shoal::checkpoint {
namespace {

// The permissions of the file that is to be replaced, if there is one.
std::optional<mode_t> require_replaceable(const std::filesystem::path& path,
                                          const std::string& name) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) {
    return std::nullopt;
  }
  if (!S_ISREG(status.st_mode)) {
    throw FileError(detail::text("cannot write ", name, ": it is not a regular file"));
  }
  std::string start(64, ' ');
  detail::Descriptor(path, O_RDONLY, name).read(start);
  if (start.find(ledger::kSignature) != start.npos) {
    throw FileError(detail::text("cannot write ", name, ": that file is a ledger"));
  }
  return status.st_mode & 0777;
}

// Opens a file beside `target` that no other saver is writing, and returns its path.
std::filesystem::path open_partial(const std::filesystem::path& target, const std::string& name,
                                   std::optional<detail::Descriptor>& file) {
  // The name is always the same, so that killed saves do not pile up. Savers take turns at it.
  auto partial = target.parent_path() / ("." + target.filename().string() + ".partial");
  while (!detail::option_that_hides_locks(target)) {
    file.emplace(partial, O_WRONLY | O_CREAT | O_NOFOLLOW, name);
    if (!file->has_locks()) {
      std::error_code ignored;
      std::filesystem::remove(partial, ignored);
      break;
    }
    file->lock(0, detail::Descriptor::Lock::exclusive);
    if (file->is_at(partial)) {
      return partial;
    }
  }
  // Without locks that every host sees, each save needs a name of its own.
  partial += detail::text(".", std::random_device()());
  file.emplace(partial, O_WRONLY | O_CREAT | O_EXCL, name);
  return partial;
}

}  // namespace

void replace_file(const std::filesystem::path& path,
                  const std::function<void(const detail::Descriptor&)>& fill) {
  const std::string name = "checkpoint " + path.string();
  const std::optional<mode_t> permissions = require_replaceable(path, name);
  std::error_code error;
  // Through a symbolic link, not over it.
  const std::filesystem::path target = permissions ? std::filesystem::canonical(path) : path;
  if (!target.has_filename()) {
    throw FileError(detail::text("cannot write ", name, ": the path names no file"));
  }

  std::optional<detail::Descriptor> file;
  const std::filesystem::path partial = open_partial(target, name, file);

  try {
    file->truncate(0);
    if (permissions) {
      file->set_permissions(*permissions | S_IWUSR);
    }
    fill(*file);
    file->sync();
    std::filesystem::rename(partial, target, error);
    if (error) {
      throw FileError(detail::text("cannot write ", name, ": ", error.message()));
    }
  } catch (...) {
    std::filesystem::remove(partial, error);
    throw;
  }
  detail::sync_directory_of(target);
}

}  // namespace shoal::checkpoint
