#pragma once

#include <filesystem>

#include "shoal/privacy/report.h"

namespace shoal::cli {

// Writes the report's page. It replaces an earlier page, but no other file: a slip of the hand
// must not cost a ledger. Throws FileError.
void write_page(const std::filesystem::path& path, const Report& report);

}  // namespace shoal::cli
