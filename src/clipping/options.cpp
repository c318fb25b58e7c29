#include <array>

#include "privacy/base/require.h"
#include "shoal/clipping.h"

namespace shoal {
namespace {

// In the order of their enumerators.
constexpr std::array<std::string_view, 4> kClippingNames{"flat", "per_layer", "automatic",
                                                         "adaptive"};
constexpr std::array<std::string_view, 3> kClippingMethodNames{"auto", "graph", "one_at_a_time"};

template <typename Choice, std::size_t Count>
Choice parse_choice(std::string_view option, std::string_view name,
                    const std::array<std::string_view, Count>& names) {
  std::string known;
  for (std::size_t i = 0; i < Count; ++i) {
    if (names[i] == name) {
      return static_cast<Choice>(i);
    }
    known += detail::text(i == 0 ? "'" : ", '", names[i], "'");
  }
  throw std::invalid_argument(
      detail::text(option, " must be one of ", known, ", got '", name, "'"));
}

}  // namespace

std::string_view name_of(Clipping clipping) {
  return kClippingNames.at(static_cast<std::size_t>(clipping));
}

std::string_view name_of(ClippingMethod method) {
  return kClippingMethodNames.at(static_cast<std::size_t>(method));
}

Clipping parse_clipping(std::string_view name) {
  return parse_choice<Clipping>("clipping", name, kClippingNames);
}

ClippingMethod parse_clipping_method(std::string_view name) {
  return parse_choice<ClippingMethod>("clipping_method", name, kClippingMethodNames);
}

}  // namespace shoal
