#include "src/checkpoint/replace.h"

#include <fcntl.h>

#include <optional>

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

  // The name is always the same, so that killed saves do not pile up. Savers take turns at it.
  const auto partial = target.parent_path() / ("." + target.filename().string() + ".partial");
  std::optional<detail::Descriptor> file;
  do {
    file.emplace(partial, O_WRONLY | O_CREAT | O_NOFOLLOW, name);
    file->lock(0, detail::Descriptor::Lock::exclusive);
  } while (!file->is_at(partial));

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
