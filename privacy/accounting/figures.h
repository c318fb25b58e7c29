#pragma once

#include <string>

// Numbers as people read them.
namespace shoal::accounting {

// To `digits` significant digits, rounded so that a bound stays a bound.
std::string rounded_up(double value, int digits = 4);
std::string rounded_down(double value, int digits = 4);
// The shortest text that reads back as `value`.
std::string exactly(double value);

}  // namespace shoal::accounting
