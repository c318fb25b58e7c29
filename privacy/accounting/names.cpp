#include "privacy/accounting/names.h"

#include <cctype>

#include "privacy/base/require.h"
#include "privacy/base/variants.h"
#include "privacy/sampling/traits.h"
#include "shoal/privacy/plan.h"

namespace shoal {
namespace accounting {

std::string folded(std::string_view name) {
  std::string result;
  for (const char letter : name) {
    if (letter != ' ' && letter != '-' && letter != '_') {
      result += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    }
  }
  return result;
}

std::size_t parse_choice(std::string_view what, std::string_view name,
                         const std::vector<std::string_view>& choices) {
  std::string listed;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (folded(choices[i]) == folded(name)) {
      return i;
    }
    listed += detail::text(i == 0 ? "" : i + 1 == choices.size() ? " or " : ", ", choices[i]);
  }
  throw std::invalid_argument(
      detail::text(what, " must be ", listed, ", got \"", name.substr(0, 60), "\""));
}

}  // namespace accounting

namespace {

template <typename Enum>
Enum parse_enum(std::string_view what, std::string_view name, const std::vector<Enum>& values) {
  std::vector<std::string_view> names;
  names.reserve(values.size());
  for (const Enum& value : values) {
    names.push_back(name_of(value));
  }
  return values[accounting::parse_choice(what, name, names)];
}

}  // namespace

std::string_view name_of(Accountant accountant) {
  return accountant == Accountant::pld ? "pld" : "rdp";
}

std::string_view name_of(OnMismatch on_mismatch) {
  return on_mismatch == OnMismatch::refuse ? "refuse" : "warn";
}

Accountant parse_accountant(std::string_view name) {
  return parse_enum<Accountant>("accountant", name, {Accountant::pld, Accountant::rdp});
}

Noise parse_noise(std::string_view name) {
  return parse_enum("noise", name, detail::one_of_each<Noise>());
}

OnMismatch parse_on_mismatch(std::string_view name) {
  return parse_enum<OnMismatch>("on_mismatch", name, {OnMismatch::refuse, OnMismatch::warn});
}

Adjacency parse_adjacency(std::string_view name) {
  std::string plain(name);
  std::erase(plain, '/');  // Papers write "add/remove".
  return parse_enum<Adjacency>(
      "adjacency", plain, {Adjacency::add_remove, Adjacency::zero_out, Adjacency::replace_one});
}

Sampling parse_sampling(std::string_view name, std::int64_t dataset_size, std::int64_t batch_size,
                        std::optional<std::int64_t> max_batch_size, bool drop_last) {
  const Sampling sampling =
      accounting::folded(name) == "fullbatch"
          ? Poisson{dataset_size, dataset_size}
          : detail::with_settings(parse_enum("sampler", name, detail::one_of_each<Sampling>()),
                                  dataset_size, batch_size, {max_batch_size, drop_last});
  validate(sampling);
  return sampling;
}

}  // namespace shoal
