#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// Numbers as programs and spreadsheets write them.
namespace shoal::detail {

// A finite number with a decimal point or comma, and perhaps a sign and an exponent.
std::optional<double> parse_real(std::string_view text);

// Also "12.0", "12,0" and "1.2e1". Not what may_group_thousands(), or what may have been rounded.
std::optional<std::int64_t> parse_whole(std::string_view text);

// Whether the text is like "1,234" or "12.000", whose mark may or may not be a decimal one.
bool may_group_thousands(std::string_view text);

}  // namespace shoal::detail
