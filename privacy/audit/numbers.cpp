#include "privacy/audit/numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

namespace shoal::detail {
namespace {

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
  const std::size_t comma = magnitude.find(',');
  const std::optional<double> value = parse_exactly<double>(
      comma == magnitude.npos ? magnitude : std::string(magnitude).replace(comma, 1, 1, '.'));
  if (!value || !std::isfinite(*value) || std::signbit(*value)) {
    return std::nullopt;
  }
  return sign * *value;
}

std::optional<std::int64_t> parse_whole_real(std::string_view text) {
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

std::optional<std::vector<std::string_view>> list_items(std::string_view text) {
  constexpr std::string_view kSeparators = " \t,;|'\"[](){}";
  constexpr std::array<std::string_view, 6> kTypes{"tensor", "array",    "Array",
                                                   "c",      "np.int64", "np.int32"};
  const auto count_of = [text](std::string_view marks) {
    return std::ranges::count_if(text, [marks](char c) { return marks.find(c) != marks.npos; });
  };
  if (count_of("[({") != count_of("])}")) {
    return std::nullopt;
  }
  std::vector<std::string_view> items;
  for (std::size_t start = text.find_first_not_of(kSeparators); start != text.npos;) {
    const std::size_t end = std::min(text.find_first_of(kSeparators, start), text.size());
    const std::string_view item = text.substr(start, end - start);
    if (item.starts_with("dtype=") || item.starts_with("device=")) {
      break;
    }
    if (!text.substr(end).starts_with('(') || std::ranges::count(kTypes, item) == 0) {
      items.push_back(item);
    }
    start = text.find_first_not_of(kSeparators, end);
  }
  return items;
}

}  // namespace shoal::detail
