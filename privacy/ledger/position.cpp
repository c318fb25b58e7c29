#include "privacy/base/json_fields.h"
#include "privacy/ledger/entry.h"
#include "privacy/ledger/writer.h"
#include "shoal/privacy/errors.h"

namespace shoal::ledger {

std::string Position::to_json() const {
  return detail::json_line(nlohmann::ordered_json{{"run_id", run_id},
                                                  {"steps", steps},
                                                  {"secure", secure},
                                                  {"assumed_no_lost_steps", assumed_no_lost_steps},
                                                  {"void_reason", void_reason},
                                                  {"ledger_id", ledger_id},
                                                  {"line", line},
                                                  {"checksum", checksum},
                                                  {"independence", name_of(independence)},
                                                  {"outside_updates", outside_updates},
                                                  {"lost_steps", lost_steps}});
}

Position Position::from_json(std::string_view json) {
  using detail::count_field, detail::flag_field, detail::text_field;
  try {
    const nlohmann::json fields = detail::parse_json_object(json);
    Position position;
    position.run_id = text_field(fields, "run_id");
    position.steps = count_field(fields, "steps");
    position.secure = flag_field(fields, "secure");
    position.assumed_no_lost_steps = flag_field(fields, "assumed_no_lost_steps");
    position.void_reason = text_field(fields, "void_reason");
    position.ledger_id = text_field(fields, "ledger_id");
    position.line = count_field(fields, "line");
    position.checksum = text_field(fields, "checksum");
    position.independence = independence_field(fields).value_or(Independence::assumed);
    position.outside_updates = outside_updates_field(fields);
    position.lost_steps = fields.contains("lost_steps") ? count_field(fields, "lost_steps") : 0;
    detail::require(position.lost_steps <= position.steps, "it has more lost steps than steps");
    return position;
  } catch (const std::invalid_argument& error) {
    throw FileError(detail::text("the run's position cannot be read: ", error.what()));
  }
}

}  // namespace shoal::ledger
