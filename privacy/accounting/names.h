#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::accounting {

// In lower case, without spaces, '-' and '_'.
std::string folded(std::string_view name);

// The index of `name` among `choices`, once both are folded. Throws std::invalid_argument.
std::size_t parse_choice(std::string_view what, std::string_view name,
                         const std::vector<std::string_view>& choices);

}  // namespace shoal::accounting
