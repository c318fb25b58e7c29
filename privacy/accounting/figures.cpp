#include "privacy/accounting/figures.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>

namespace shoal::accounting {
namespace {

template <typename... Format>
std::string printed(double value, Format... format) {
  std::array<char, 64> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value, format...).ptr};
}

double read_back(const std::string& text) {
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

std::string rounded_towards(double value, int digits, double direction) {
  if (value == 0 || !std::isfinite(value)) {
    return exactly(value);
  }
  double nearest = read_back(printed(value, std::chars_format::scientific, digits - 1));
  if ((nearest - value) * direction < 0) {
    const double last_digit = std::pow(10.0, std::floor(std::log10(std::abs(value))) - digits + 1);
    nearest = read_back(
        printed(nearest + direction * last_digit, std::chars_format::scientific, digits - 1));
  }
  return exactly((nearest - value) * direction < 0 ? value : nearest);
}

}  // namespace

std::string exactly(double value) {
  const bool plain = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e9);
  return printed(value, plain ? std::chars_format::fixed : std::chars_format::scientific);
}

std::string rounded_up(double value, int digits) {
  return rounded_towards(value, digits, 1);
}

std::string rounded_down(double value, int digits) {
  return rounded_towards(value, digits, -1);
}

}  // namespace shoal::accounting
