#pragma once

#include <concepts>
#include <stdexcept>
#include <type_traits>

// The functions named pin_* are compiled and linked, but never called. They use each name as a
// caller would, so that a new overload, field or trailing default argument does no harm.
namespace release_1::names {

// Stands for an argument.
template <typename Type>
const Type& some() {
  throw std::logic_error("only for the compiler");
}

// Compiles only if the argument has this type, references and const aside.
template <typename Type>
void is(const std::same_as<Type> auto& /*value*/) {}

template <typename Type>
inline constexpr bool kMovable =
    std::is_nothrow_move_constructible_v<Type> && std::is_move_assignable_v<Type>;

}  // namespace release_1::names
