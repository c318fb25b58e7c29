#include "shoal/privacy/report.h"

#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

// A unit or a file's name need not be UTF-8. Stray bytes become U+FFFD, as they do in JSON.
py::str readable(const std::string& bytes) {
  return py::bytes(bytes).attr("decode")("utf-8", "replace");
}

auto readable(const std::vector<std::string>& lines) {
  py::typing::List<py::str> list;
  for (const std::string& line : lines) {
    list.append(readable(line));
  }
  return list;
}

auto readable(const std::vector<Detail>& details) {
  py::typing::Dict<py::str, decltype(Detail::value)> by_name;
  for (const auto& [name, value] : details) {
    const auto* words = std::get_if<std::string>(&value);
    by_name[readable(name)] = words != nullptr ? py::object(readable(*words)) : py::cast(value);
  }
  return by_name;
}

template <typename Value>
Value readable(const Value& value) {
  return value;
}

// In a pickle, text is bytes, so that stray ones survive.
py::object pickled(const std::string& bytes) {
  return py::bytes(bytes);
}

template <typename Value>
py::object pickled(const Value& value) {
  return py::cast(Value(value));
}

py::object pickled(const std::optional<Plan>& plan) {
  return plan ? pickled(plan->to_json()) : py::none();
}

py::object pickled(const Detail& detail) {
  return py::make_tuple(pickled(detail.name),
                        std::visit([](const auto& value) { return pickled(value); }, detail.value));
}

template <typename Value>
py::object pickled(const std::vector<Value>& values) {
  py::list list;
  for (const Value& value : values) {
    list.append(pickled(value));
  }
  return list;
}

template <typename Value>
void unpickle(const py::object& state, Value& value) {
  value = state.cast<Value>();
}

void unpickle(const py::object& state, std::optional<Plan>& plan) {
  if (!state.is_none()) {
    plan = Plan::from_json(state.cast<std::string>());
  }
}

void unpickle(const py::object& state, std::vector<Detail>& details) {
  using Pairs = std::vector<std::pair<std::string, decltype(Detail::value)>>;
  for (const auto& [name, value] : state.cast<Pairs>()) {
    details.push_back({name, value});
  }
}

// `fields(visit)` calls `visit(name, member, doc)` for each field. That one list gives both the
// attributes and the pickle, so that no attribute can be lost on the way.
template <typename Record, typename Fields>
py::class_<Record> bind_record(py::module_& module, const char* name, const char* doc,
                               Fields fields) {
  py::class_<Record> type(module, name, doc);
  fields([&](const char* field, auto member, const char* field_doc = "") {
    type.def_property_readonly(
        field, [member](const Record& self) { return readable(self.*member); }, field_doc);
  });
  const auto state_of = [fields](const Record& self) {
    py::typing::Dict<py::str, AnyObject> state;
    fields([&](const char* field, auto member, const char* = "") {
      state[field] = pickled(self.*member);
    });
    return state;
  };
  type.def(py::pickle(state_of, [fields](const py::typing::Dict<py::str, AnyObject>& state) {
    Record record;
    fields([&](const char* field, auto member, const char* = "") {
      unpickle(state[field], record.*member);
    });
    return record;
  }));
  return type;
}

// A record that is small enough to show whole, and that compares by its fields.
template <typename Record, typename Fields>
void bind_small_record(py::module_& module, const char* name, const char* doc, Fields fields) {
  const auto repr = [name, fields](const Record& self) {
    py::dict values;
    fields([&](const char* field, auto member, const char* = "") {
      values[field] = readable(self.*member);
    });
    return call_repr(name, values);
  };
  bind_record<Record>(module, name, doc, fields)
      .def("__repr__", repr)
      .def("__hash__", [repr](const Record& self) { return py::hash(repr(self)); })
      .def(
          "__eq__", [](const Record& self, const Record& other) { return self == other; },
          py::is_operator());
}

constexpr auto kFindingFields = [](const auto& field) {
  field("kind", &Finding::kind, "A fixed name, such as 'batch_size'.");
  field("message", &Finding::message);
};

constexpr auto kLedgerRunFields = [](const auto& field) {
  field("number", &LedgerRun::number, "From 1, in the order in which the runs began.");
  field("purpose", &LedgerRun::purpose, "Such as 'training'.");
  field("epsilon", &LedgerRun::epsilon, "Of this run alone, at its own delta and adjacency.");
  field("planned_epsilon", &LedgerRun::planned_epsilon);
  field("delta", &LedgerRun::delta);
  field("steps", &LedgerRun::steps);
  field("planned_steps", &LedgerRun::planned_steps);
  field("lost_steps", &LedgerRun::lost_steps);
  field("sampler", &LedgerRun::sampler);
  field("adjacency", &LedgerRun::adjacency);
  field("unit", &LedgerRun::unit);
  field("independence", &LedgerRun::independence);
  field("noise", &LedgerRun::noise);
};

constexpr auto kBudgetFields = [](const auto& field) {
  field("epsilon", &Budget::epsilon);
  field("delta", &Budget::delta);
  field("adjacency", &Budget::adjacency);
  field("unit", &Budget::unit);
  field("order", &Budget::order, "The order of the Renyi divergence in which runs are counted.");
  field("used_share", &Budget::used_share,
        "What the admitted plans take, from 0 to 1. It is no guarantee.");
};

constexpr auto kReportFields = [](const auto& field) {
  field("epsilon", &Report::epsilon, "Spent so far by this run alone. Always a figure that holds.");
  field("planned_epsilon", &Report::planned_epsilon,
        "The one to quote if the run was stopped because of what it showed.");
  field("delta", &Report::delta);
  field("noise_multiplier", &Report::noise_multiplier);
  field("noise", &Report::noise, "'independent', or a Correlated with all its settings.");
  field("steps", &Report::steps);
  field("planned_steps", &Report::planned_steps);
  field("lost_steps", &Report::lost_steps,
        "Steps that are charged but not in the weights, as a crash came before they were saved.");
  field("sampler", &Report::sampler);
  field("adjacency", &Report::adjacency);
  field("unit", &Report::unit);
  field("accountant", &Report::accountant);
  field("dataset_size", &Report::dataset_size);
  field("batch_size", &Report::batch_size);
  field("secure", &Report::secure, "False if the randomness came from a seed.");
  field("clipping", &Report::clipping);
  field("independence", &Report::independence,
        "How it is known that each loss depends on its own record alone: 'traced', "
        "'tested' or 'assumed'. The weakest level of any step.");
  field("nominal_epsilon", &Report::nominal_epsilon,
        "What the steps would cost under the plan's account_as. No guarantee.");
  field("epsilon_lower_bound", &Report::epsilon_lower_bound,
        "For Shuffle: no analysis can claim less.");
  field("total_epsilon", &Report::total_epsilon, "Of all the runs in a ledger.");
  field("planned_total_epsilon", &Report::planned_total_epsilon,
        "What total_epsilon would be if every run went to the end of its plan.");
  field("total_curve", &Report::total_curve, "From which total_epsilon was read.");
  field("planned_total_curve", &Report::planned_total_curve);
  field("total_adjacency", &Report::total_adjacency, "Under which the totals hold; else empty.");
  field("total_epsilon_note", &Report::total_epsilon_note,
        "What total_epsilon covers, or why the runs cannot be combined.");
  field("run", &Report::run, "This run's number in its ledger; 0 without one.");
  field("runs", &Report::runs, "Every run of the ledger, if it has several.");
  field("budget", &Report::budget, "The limit of a ledger from create_ledger(); else None.");
  field("of_ledger", &Report::of_ledger, "True if the first line is about the whole ledger.");
  field("void_reason", &Report::void_reason, "Why no guarantee holds; else empty.");
  field("caveats", &Report::caveats, "Why epsilon may not cover the model or the ledger.");
  field("assumptions", &Report::assumptions);
  field("not_covered", &Report::not_covered);
  field("warnings", &Report::warnings);
  field("findings", &Report::findings, "A list after an audit, and otherwise None.");
  field("plan", &Report::plan);
  field("details", &Report::details, "Further figures, by name.");
};

}  // namespace

void bind_report(py::module_& module, py::class_<Plan> plan) {
  bind_small_record<Finding>(module, "Finding", "Something that an audit found wrong.",
                             kFindingFields);
  bind_small_record<LedgerRun>(module, "LedgerRun", "One of the runs in a ledger.",
                               kLedgerRunFields);
  bind_small_record<Budget>(module, "Budget",
                            "A ledger's limit, which is the guarantee of all its runs together.",
                            kBudgetFields);
  bind_record<Report>(
      module, "Report",
      "The guarantee of a run and its ledger, and what it rests on. str() gives it in words.",
      kReportFields)
      .def_property_readonly("headline", &Report::headline,
                             "The first line: the guarantee, and whatever a reader must not miss.")
      .def("to_json", &Report::to_json, "One JSON object, with infinity written as \"inf\".")
      .def("to_html", &Report::to_html, ReleaseGil(), "One self-contained web page, with plots.")
      .def("to_markdown", &Report::to_markdown, ReleaseGil(), "The report for a model card.")
      .def("__str__", &Report::to_text, ReleaseGil())
      .def("__repr__", [](const Report& self) { return "<Report: " + self.headline() + ">"; });

  plan.def(
      "report",
      [](const Plan& self, std::optional<std::int64_t> steps) {
        return make_report(self, steps.value_or(self.steps()));
      },
      "steps"_a = py::none(), ReleaseGil(),
      "The report that a run would give after the first steps, or after all.");
}

}  // namespace shoal::python
