#include "privacy/ledger/entry.h"

#include <array>
#include <charconv>

#include "privacy/accounting/renyi_filter.h"
#include "privacy/base/json_fields.h"
#include "privacy/base/variants.h"
#include "privacy/noise/correlation.h"

namespace shoal::ledger {
namespace {

using Fields = nlohmann::ordered_json;

// In the order of CountEntry::Type.
constexpr std::array<std::string_view, 4> kCountTypes{"reserve", "settle", "close", "recover"};
constexpr std::string_view kChecksumOpening = R"(,"checksum":")";
constexpr std::string_view kChecksumClosing = R"("})";
constexpr std::size_t kChecksumDigits = 16;
constexpr std::size_t kSealSize =
    kChecksumOpening.size() + kChecksumDigits + kChecksumClosing.size();

std::string without_closing_brace(const Fields& fields) {
  std::string body = detail::json_line(fields);
  body.pop_back();
  return body;
}

Fields fields_of(std::int64_t run, const BeginEntry& entry) {
  return {{"type", "begin"},
          {"run", run},
          {"id", entry.id},
          {"purpose", entry.info.purpose},
          {"plan", Fields::parse(entry.info.plan.to_json())},
          {"clipping", entry.info.clipping},
          {"secure", entry.info.secure},
          {"independence", name_of(entry.info.independence)}};
}

Fields fields_of(std::int64_t run, const CountEntry& entry) {
  Fields fields{{"type", kCountTypes.at(static_cast<std::size_t>(entry.type))},
                {"run", run},
                {"used", entry.used},
                {"charged", entry.charged}};
  if (entry.independence) {
    fields["independence"] = name_of(*entry.independence);
  }
  if (entry.outside_updates) {
    fields["outside_updates"] = true;
  }
  if (entry.lost_steps) {
    fields["lost_steps"] = *entry.lost_steps;
  }
  return fields;
}

Fields fields_of(std::int64_t run, const ResumeEntry& entry) {
  Fields fields{{"type", "resume"},
                {"run", run},
                {"used", entry.used},
                {"clipping", entry.clipping},
                {"secure", entry.secure},
                {"assumed_no_lost_steps", entry.assumed_no_lost_steps},
                {"independence", name_of(entry.independence)}};
  if (entry.outside_updates) {
    fields["outside_updates"] = true;
  }
  if (entry.lost_steps) {
    fields["lost_steps"] = *entry.lost_steps;
  }
  return fields;
}

Fields fields_of(std::int64_t run, const VoidEntry& entry) {
  return {{"type", "void"}, {"run", run}, {"reason", entry.reason}};
}

Fields fields_of(std::int64_t run, const UpgradeEntry& entry) {
  return {{"type", "upgrade"}, {"run", run}, {"version", entry.version}};
}

std::optional<CountEntry::Type> count_type(std::string_view name) {
  const auto* found = std::ranges::find(kCountTypes, name);
  if (found == kCountTypes.end()) {
    return std::nullopt;
  }
  return static_cast<CountEntry::Type>(found - kCountTypes.begin());
}

bool take_text(std::string_view& rest, std::string_view expected) {
  if (!rest.starts_with(expected)) {
    return false;
  }
  rest.remove_prefix(expected.size());
  return true;
}

bool take_count(std::string_view& rest, std::string_view key, std::int64_t& count) {
  if (!take_text(rest, key)) {
    return false;
  }
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), count);
  rest.remove_prefix(end - rest.data());
  return error == std::errc{} && count >= 0;
}

// Nearly every line of a long ledger has this form, which is read here ten times as fast as by the
// JSON parser. A line with any further field, such as a level, is left to that parser.
std::optional<Entry> parse_plain_count(std::string_view rest) {
  if (!take_text(rest, R"({"type":")")) {
    return std::nullopt;
  }
  const std::string_view name = rest.substr(0, rest.find('"'));
  rest.remove_prefix(name.size());
  const auto type = count_type(name);
  std::int64_t run = 0;
  std::int64_t used = 0;
  std::int64_t charged = 0;
  if (type && take_count(rest, R"(","run":)", run) && take_count(rest, R"(,"used":)", used) &&
      take_count(rest, R"(,"charged":)", charged) && rest.size() == kSealSize) {
    return Entry{run, CountEntry{*type, used, charged}};
  }
  return std::nullopt;
}

Plan plan_field(const nlohmann::json& fields) {
  try {
    return Plan::from_json(detail::object_field(fields, "plan").dump());
  } catch (const std::exception& error) {
    throw std::invalid_argument(detail::text("its plan is not valid (", error.what(), ")"));
  }
}

double number_field(const nlohmann::json& fields, const char* name) {
  return detail::json_field(fields, name, nlohmann::json::value_t::number_float).get<double>();
}

}  // namespace

std::int64_t version_needed_by(const Entry& entry) {
  // Version 1 would state an epsilon without a word of the updates that it does not cover.
  // Version 2 knows only independent noise.
  return detail::visit_cases(
      entry.what,
      [](const BeginEntry& begin) {
        return detail::correlated_in(begin.info.plan.noise()) != nullptr ? 3 : 1;
      },
      [](const CountEntry& count) { return count.outside_updates ? 2 : 1; },
      [](const ResumeEntry& resume) { return resume.outside_updates ? 2 : 1; },
      [](const VoidEntry&) { return 1; }, [](const UpgradeEntry&) { return 2; });
}

std::string header_body(std::string_view ledger_id, const std::optional<BudgetTerms>& budget,
                        std::int64_t version) {
  std::string body =
      detail::text(kSignature, R"("version":)", std::max<std::int64_t>(version, budget ? 2 : 1),
                   R"(,"id":")", ledger_id, '"');
  if (!budget) {
    return body;
  }
  Fields fields{{"epsilon", budget->limit.epsilon},
                {"delta", budget->limit.delta},
                {"adjacency", name_of(budget->limit.adjacency)},
                {"order", budget->order}};
  if (budget->limit.unit) {
    fields["unit"] = *budget->limit.unit;
  }
  return body + R"(,"budget":)" + detail::json_line(fields);
}

std::optional<BudgetTerms> budget_field(const nlohmann::json& header) {
  if (!header.contains("budget")) {
    return std::nullopt;
  }
  const nlohmann::json& fields = detail::object_field(header, "budget");
  BudgetTerms terms{{number_field(fields, "epsilon"), number_field(fields, "delta"),
                     parse_adjacency(detail::text_field(fields, "adjacency"))},
                    number_field(fields, "order")};
  if (fields.contains("unit")) {
    terms.limit.unit = detail::text_field(fields, "unit");
  }
  accounting::RenyiFilter::validate(terms.limit.epsilon, terms.limit.delta, terms.order);
  return terms;
}

bool same_unit(const std::string& first, const std::string& second) {
  return first == second || detail::json_line(Fields(first)) == detail::json_line(Fields(second));
}

std::string body_of(const Entry& entry) {
  return without_closing_brace(
      std::visit([&](const auto& what) { return fields_of(entry.run, what); }, entry.what));
}

std::optional<Independence> independence_field(const nlohmann::json& fields) {
  if (!fields.contains("independence")) {
    return std::nullopt;
  }
  return parse_independence(detail::text_field(fields, "independence"));
}

bool outside_updates_field(const nlohmann::json& fields) {
  return fields.contains("outside_updates") && detail::flag_field(fields, "outside_updates");
}

Entry parse_entry(std::string_view line) {
  using detail::count_field, detail::flag_field, detail::text_field;
  if (auto entry = parse_plain_count(line)) {
    return std::move(*entry);
  }
  const nlohmann::json fields = detail::parse_json_object(line);
  const std::string type = text_field(fields, "type");
  const std::int64_t run = count_field(fields, "run");
  const std::optional<Independence> level = independence_field(fields);
  const std::optional<std::int64_t> lost_steps =
      fields.contains("lost_steps") ? std::optional(count_field(fields, "lost_steps"))
                                    : std::nullopt;
  if (type == "upgrade") {
    return {run, UpgradeEntry{count_field(fields, "version")}};
  }
  if (type == "begin") {
    RunInfo info{plan_field(fields)};
    info.purpose = text_field(fields, "purpose");
    info.clipping = text_field(fields, "clipping");
    info.secure = flag_field(fields, "secure");
    info.independence = level.value_or(Independence::assumed);
    return {run, BeginEntry{text_field(fields, "id"), std::move(info)}};
  }
  if (type == "resume") {
    const bool secure = flag_field(fields, "secure");
    const bool assumed = flag_field(fields, "assumed_no_lost_steps");
    return {run, ResumeEntry{count_field(fields, "used"), text_field(fields, "clipping"), secure,
                             assumed, level.value_or(Independence::assumed),
                             outside_updates_field(fields), lost_steps}};
  }
  if (type == "void") {
    VoidEntry entry{text_field(fields, "reason")};
    detail::require(!entry.reason.empty(), "its reason is empty");
    return {run, std::move(entry)};
  }
  const auto count = count_type(type);
  detail::require(count.has_value(), "its type is unknown");
  return {run, CountEntry{*count, count_field(fields, "used"), count_field(fields, "charged"),
                          level, outside_updates_field(fields), lost_steps}};
}

std::string ChecksumChain::checksum_of(std::string_view body) {
  const auto digest = hash_.add(last_).add(body).finish();
  return detail::to_hex(std::span(digest).first(kChecksumDigits / 2));
}

std::string ChecksumChain::seal(std::string body) {
  last_ = checksum_of(body);
  body.append(kChecksumOpening).append(last_).append(kChecksumClosing).push_back('\n');
  return body;
}

bool ChecksumChain::follows(std::string_view line) {
  if (line.size() < kSealSize) {
    return false;
  }
  const std::string_view body = line.substr(0, line.size() - kSealSize);
  std::string_view seal = line.substr(body.size());
  if (!take_text(seal, kChecksumOpening) || !seal.ends_with(kChecksumClosing)) {
    return false;
  }
  const std::string expected = checksum_of(body);
  last_ = seal.substr(0, kChecksumDigits);
  return last_ == expected;
}

}  // namespace shoal::ledger
