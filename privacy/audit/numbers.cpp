#include "privacy/audit/numbers.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

namespace shoal::detail {
namespace {

template <typename Number>
std::optional<Number> parse_exactly(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value)
                                                                  : std::nullopt;
}

struct Signed {
  double sign;
  std::string_view magnitude;
};

Signed split_sign(std::string_view text) {
  for (const std::string_view sign : {"+", "-", "\u2212"}) {
    if (text.starts_with(sign)) {
      return {sign == "+" ? 1.0 : -1.0, text.substr(sign.size())};
    }
  }
  return {1, text};
}

}  // namespace

std::optional<double> parse_real(std::string_view text) {
  const auto [sign, magnitude] = split_sign(text);
  std::string digits(magnitude);
  std::ranges::replace(digits, ',', '.');
  const std::optional<double> value = parse_exactly<double>(digits);
  if (!value || !std::isfinite(*value) || std::signbit(*value)) {
    return std::nullopt;
  }
  return sign * *value;
}

std::optional<std::int64_t> parse_whole(std::string_view text) {
  if (const std::optional<std::int64_t> plain = parse_exactly<std::int64_t>(text)) {
    return plain;
  }
  // From 10^11 on, spreadsheets switch to an exponent and drop digits.
  const double limit = text.find_first_of("eE") == text.npos ? 0x1p53 : 1e11;
  const std::optional<double> value = parse_real(text);
  if (!value || std::abs(*value) >= limit || *value != std::floor(*value) ||
      may_group_thousands(text)) {
    return std::nullopt;
  }
  return static_cast<std::int64_t>(*value);
}

bool may_group_thousands(std::string_view text) {
  const std::string_view digits = split_sign(text).magnitude;
  const std::size_t mark = digits.find_first_of(".,");
  return mark >= 1 && mark <= 3 && digits.size() == mark + 4 && digits.front() != '0' &&
         digits.find_first_not_of("0123456789.,") == digits.npos;
}

}  // namespace shoal::detail
