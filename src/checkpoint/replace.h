#pragma once

#include <filesystem>
#include <functional>

#include "privacy/base/descriptor.h"

namespace shoal::checkpoint {

// Has `fill` write a file beside `path`, and gives it that name once it is whole and on the disk.
// Throws FileError rather than replace a ledger, or anything but a regular file.
void replace_file(const std::filesystem::path& path,
                  const std::function<void(const detail::Descriptor&)>& fill);

}  // namespace shoal::checkpoint
