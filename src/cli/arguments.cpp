#include <algorithm>
#include <charconv>
#include <cmath>

#include <sstream>

#include "privacy/base/require.h"
#include "src/cli/command.h"

namespace shoal::cli {
namespace {

using detail::require;

constexpr std::size_t kLongestNumber = 200;

// With every digit as 9.
std::string shape_of(std::string text) {
  std::ranges::replace_if(text, [](char letter) { return letter >= '0' && letter <= '9'; }, '9');
  return text;
}

// True if each `mark` could group thousands, as in 1,281,167.
bool is_grouped_by(char mark, const std::string& text) {
  const std::string group = mark + std::string("999");
  std::string shape = shape_of(text);
  while (shape.ends_with(group)) {
    shape.resize(shape.size() - group.size());
  }
  return shape.size() < text.size() && !text.starts_with('0') &&
         (shape == "9" || shape == "99" || shape == "999");
}

// Without the spaces around it, a plus sign, and marks that can only group digits.
std::string without_grouping(const std::string& name, std::string typed) {
  require(typed.size() <= kLongestNumber, name, " must be a number, got ", typed.size(),
          " characters");
  typed.erase(typed.find_last_not_of(" \t\r\n") + 1);
  typed.erase(0, typed.find_first_not_of(" \t+"));
  if (is_grouped_by(' ', typed)) {
    std::erase(typed, ' ');
  }
  for (const char* between_digits : {"9_9", "9'9"}) {
    for (std::size_t at = 0; (at = shape_of(typed).find(between_digits)) != std::string::npos;) {
      typed.erase(at + 1, 1);
    }
  }
  return typed;
}

double decimal(const std::string& name, const std::string& typed, const std::string& plain) {
  double value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  require(error != std::errc::result_out_of_range, name, " is too large or too small: ", typed);
  require(error == std::errc() && end == plain.data() + plain.size() && std::isfinite(value), name,
          " must be a finite number, such as 1000, 0.5 or 1e-5, got \"", typed, "\"");
  return value;
}

double real_number(const std::string& name, const std::string& typed) {
  std::string plain = without_grouping(name, typed);
  require(!is_grouped_by(',', plain), name, " is ambiguous: the comma in \"", typed,
          "\" could mark thousands or decimals; leave it out, or write a point");
  std::ranges::replace(plain, ',', '.');
  return decimal(name, typed, plain);
}

}  // namespace

std::optional<std::string> Arguments::text(const std::string& name) const {
  return has(name) ? std::optional(typed.at(name)) : std::nullopt;
}

std::optional<double> Arguments::number(const std::string& name) const {
  if (!has(name)) {
    return {};
  }
  const std::string& given = typed.at(name);
  const std::size_t slash = given.find('/');
  if (slash == std::string::npos) {
    return real_number(name, given);
  }
  const double ratio =
      real_number(name, given.substr(0, slash)) / real_number(name, given.substr(slash + 1));
  require(std::isfinite(ratio), name, " must be a finite number, got \"", given, "\"");
  return ratio;
}

std::optional<std::int64_t> Arguments::whole_number(const std::string& name) const {
  if (!has(name)) {
    return {};
  }
  const std::string& given = typed.at(name);
  std::string plain = without_grouping(name, given);
  require(!(is_grouped_by('.', plain) && plain.ends_with(".000")), name,
          " is ambiguous: the point in \"", given,
          "\" could mark thousands or decimals; leave it out");
  if (is_grouped_by(',', plain)) {
    std::erase(plain, ',');
  }
  const double value = decimal(name, given, plain);
  require(value == std::floor(value), name, " must be a whole number, got ", given);
  require(std::abs(value) < 0x1p53, name, " is too large: ", given,
          ". Sizes go up to 10^15, and steps to 10^12");
  return static_cast<std::int64_t>(value);
}

std::vector<double> Arguments::numbers(const std::string& name) const {
  std::string list = text(name).value_or("");
  std::ranges::replace(list, ',', ' ');
  std::istringstream items(list);
  std::vector<double> values;
  for (std::string item; items >> item;) {
    values.push_back(decimal(name, item, item));
  }
  require(!has(name) || !values.empty(), name, " needs numbers with commas between them");
  return values;
}

}  // namespace shoal::cli
