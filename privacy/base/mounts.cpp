#include "privacy/base/mounts.h"

#include <mntent.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <vector>

namespace shoal::detail {

std::optional<std::string> option_that_hides_locks(const std::filesystem::path& path,
                                                   const std::filesystem::path& mounts) {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent(mounts.c_str(), "re"), endmntent);
  std::error_code error;
  const auto file = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  std::optional<std::string> found;
  std::size_t closest = 0;
  mntent entry{};
  std::vector<char> line(1 << 16);
  while (table && getmntent_r(table.get(), &entry, line.data(), static_cast<int>(line.size()))) {
    const std::filesystem::path directory(entry.mnt_dir);
    if (std::ranges::mismatch(directory, file).in1 != directory.end() ||
        directory.native().size() < closest) {
      continue;
    }
    closest = directory.native().size();
    found.reset();
    for (const char* option : {"localflock", "nolock", "local_lock=all", "local_lock=posix"}) {
      if (hasmntopt(&entry, option) != nullptr) {
        found = option;
      }
    }
  }
  return found;
}

}  // namespace shoal::detail
