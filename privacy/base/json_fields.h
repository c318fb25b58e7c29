#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "privacy/base/require.h"

// Reading JSON that may be damaged. Whatever is amiss is a std::invalid_argument.
namespace shoal::detail {

inline bool nests_deeper_than(const nlohmann::json& value, int levels) {
  return value.is_structured() &&
         (levels == 0 || std::ranges::any_of(value, [&](const nlohmann::json& inner) {
            return nests_deeper_than(inner, levels - 1);
          }));
}

// Copying and printing a value recurse, so its depth is limited.
inline nlohmann::json parse_json_object(std::string_view json) {
  nlohmann::json value = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
  require(value.is_object() && !nests_deeper_than(value, 32), "it is not a JSON object");
  return value;
}

inline const nlohmann::json& json_field(const nlohmann::json& object, const char* name,
                                        nlohmann::json::value_t type) {
  const auto found = object.find(name);
  require(found != object.end() && found->type() == type, "\"", name,
          "\" is missing or has a wrong value");
  return *found;
}

inline std::string text_field(const nlohmann::json& object, const char* name) {
  return json_field(object, name, nlohmann::json::value_t::string).get<std::string>();
}

inline bool flag_field(const nlohmann::json& object, const char* name) {
  return json_field(object, name, nlohmann::json::value_t::boolean).get<bool>();
}

inline const nlohmann::json& object_field(const nlohmann::json& object, const char* name) {
  return json_field(object, name, nlohmann::json::value_t::object);
}

inline std::int64_t count_field(const nlohmann::json& object, const char* name) {
  const auto count =
      json_field(object, name, nlohmann::json::value_t::number_unsigned).get<std::uint64_t>();
  require(count <= std::numeric_limits<std::int64_t>::max(), "\"", name, "\" is too large");
  return static_cast<std::int64_t>(count);
}

// One line, even if a user's text in it is not UTF-8.
template <typename Json>
std::string json_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace shoal::detail
