#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

// Numbers as programs and spreadsheets write them.
namespace shoal::detail {

// All of the text, as std::from_chars reads it.
template <typename Number>
std::optional<Number> parse_exactly(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

// A finite number with a decimal point or comma, and perhaps a sign and an exponent.
std::optional<double> parse_real(std::string_view text);

// Like "12.0", "12,0" and "1.2e1". Not what may_group_thousands(), or what may have been rounded.
std::optional<std::int64_t> parse_whole_real(std::string_view text);

// Whether the text is like "1,234" or "12.000", whose mark may or may not be a decimal one.
bool may_group_thousands(std::string_view text);

// The items of a list as Python, NumPy, torch or R print it: "[1, 2]", "[1 2]", "tensor([1, 2])",
// "c(1, 2)" or a bare "1;2". Nothing if its brackets do not match, as when it was cut short.
std::optional<std::vector<std::string_view>> list_items(std::string_view text);

}  // namespace shoal::detail
