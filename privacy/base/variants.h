#pragma once

#include <concepts>
#include <cstddef>
#include <utility>
#include <variant>
#include <vector>

// Closed sets of choices, where a forgotten choice must not compile.
namespace shoal::detail {

template <typename Result, typename Lambda, typename Parameter>
Parameter parameter_of(Result (Lambda::*)(const Parameter&) const);

// A lambda that names this very type. One that takes `auto`, or the whole variant, is no case.
template <typename Case, typename Alternative>
concept CaseFor = std::same_as<decltype(parameter_of(&Case::operator())), Alternative>;

template <typename Alternative, typename... Cases>
inline constexpr bool kHasCase = (CaseFor<Cases, Alternative> || ...);

template <typename... Cases>
struct Overloads : Cases... {
  using Cases::operator()...;
};

// Calls the case for what `choice` holds. Takes one lambda for each alternative, by const
// reference and in any order, and no catch-all.
template <typename... Alternatives, typename... Cases>
  requires(sizeof...(Cases) == sizeof...(Alternatives) && (kHasCase<Alternatives, Cases...> && ...))
auto visit_cases(const std::variant<Alternatives...>& choice, Cases... cases) {
  return std::visit(Overloads<Cases...>{std::move(cases)...}, choice);
}

// Each alternative with its default value, in order.
template <typename Variant>
std::vector<Variant> one_of_each() {
  return []<std::size_t... Index>(std::index_sequence<Index...>) {
    return std::vector<Variant>{Variant(std::in_place_index<Index>)...};
  }(std::make_index_sequence<std::variant_size_v<Variant>>());
}

}  // namespace shoal::detail
