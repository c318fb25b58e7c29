#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace shoal::detail {

// The mount option, such as Lustre's "localflock", by which other hosts do not see the locks on a
// file. `path` need not exist yet. `mounts` is the system's table of mounts.
std::optional<std::string> option_that_hides_locks(
    const std::filesystem::path& path, const std::filesystem::path& mounts = "/proc/self/mounts");

}  // namespace shoal::detail
