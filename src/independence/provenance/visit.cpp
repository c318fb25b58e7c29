#include "src/independence/provenance/visit.h"

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "src/compat/memory.h"
#include "src/compat/sparse.h"

namespace shoal::provenance {
namespace {

bool is_one_of(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

const Rule* cached_rule(const compat::Operator& op) {
  thread_local std::vector<std::optional<const Rule*>> rules;
  rules.resize(std::max(rules.size(), op.number + 1));
  if (!rules[op.number]) {
    const Rule* rule = find_rule(op);
    rules[op.number] = rule != nullptr && rule->only_if_primitive && op.composite ? nullptr : rule;
  }
  return *rules[op.number];
}

}  // namespace

Tracker::Visit::Visit(Tracker& tracker, compat::OperatorCall& call)
    : tracker_(tracker),
      call_(call),
      op_(call.op()),
      rule_(cached_rule(op_)),
      join_(tracker.join_for([this] {
        const bool is_known = rule_ != nullptr || op_.composite || op_.view;
        return op_.name + (is_known ? "" : " (which has no rule for following records)");
      })) {}

void Tracker::Visit::run() {
  if (auto* const line = std::exchange(tracker_.line_of_next_operator_, nullptr)) {
    *line = tracker_.options_.current_line();
  }
  const auto arguments = call_.arguments();
  const bool is_make_believe = any_tensor(arguments, compat::has_no_values) &&
                               !any_tensor(arguments, std::not_fn(compat::has_no_values));
  if (is_make_believe || any_tensor(arguments, compat::is_wrapper)) {
    call_.run();
    return;
  }
  // is_nonzero is `if tensor`. It would otherwise end in item(), as if the value itself left.
  const bool is_composite = op_.composite && rule_ == nullptr && op_.name != "is_nonzero";
  if (is_composite) {
    run_through();
  } else if (op_.name == "set_" && arguments.size() > 1 && arguments[1].isStorage()) {
    run_set_storage();
  } else if (op_.view && !any_tensor(arguments, std::not_fn(compat::is_plainly_strided))) {
    run_view();
  } else {
    run_by_rule();
  }
}

void Tracker::Visit::run_through() {
  // numpy() and tolist() read the memory directly, but both ask for this first.
  if (tracker_.depth_ == 0 && op_.name == "resolve_conj" &&
      holds_data(call_.arguments()[0].toTensor())) {
    tracker_.note_values_left(tracker_.place_of("numpy() or tolist()"));
  }
  if (op_.name == "tensor_split" && any_tensor(call_.arguments().subspan(1), holds_data)) {
    tracker_.note_values_left(tracker_.place_of("the positions of tensor_split"));
  }
  if (is_one_of(op_.name, {"batch_norm", "instance_norm"})) {
    note_running_statistics();
  }
  ++tracker_.depth_;
  const auto leave = c10::make_scope_exit([&] { --tracker_.depth_; });
  call_.run();
}

// A layer that the engine does not know of may keep them, so they are looked for here too.
void Tracker::Visit::note_running_statistics() {
  const c10::IValue* updates =
      call_.argument(op_.name == "batch_norm" ? "training" : "use_input_stats");
  const c10::IValue& mean = *call_.argument("running_mean");
  if (updates->toBool() && mean.isTensor() && mean.toTensor().defined() &&
      holds_data(call_.arguments()[0].toTensor())) {
    tracker_.findings_.running_statistics = tracker_.place_of(op_.name);
  }
}

void Tracker::Visit::run_by_rule() {
  const auto arguments = call_.arguments();
  arguments_.assign(arguments.begin(), arguments.end());
  {
    const compat::NoInterception unseen;
    read_inputs();
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (op_.arguments[i].written) {
        for_each_tensor(arguments_[i], tracker_.options_.before_write);
      }
    }
  }
  if (!may_be_python_code()) {
    call_.run_as_one();
  } else if (run_as_python_code()) {
    return;
  }

  const compat::NoInterception unseen;
  const c10::NoGradGuard no_grad;
  if (op_.draws_random_numbers && !any_tensor(call_.results(), compat::has_no_values)) {
    note_draw();
  }
  const bool is_tagged = std::ranges::any_of(inputs_, [](const Input& input) {
    return !input.tags.is_uniform() || !input.tags.values()[0].is_public();
  });
  const bool is_private = is_tagged && reads_data();
  if (is_private) {
    note_what_leaves();
  }
  if (op_.name == "mul") {
    note_loss_scaling();
  }
  const bool is_empty = op_.name.starts_with("empty") || op_.name.starts_with("new_empty");
  const std::vector<at::Tensor> outputs = changed_tensors();
  for (std::size_t number = 0; number < outputs.size(); ++number) {
    const at::Tensor& output = outputs[number];
    // A public tensor needs a shadow only where having none would mean something else.
    if (!output.defined() || compat::has_no_values(output) ||
        !(is_tagged || is_empty || tracker_.options_.client || find_shadow(output) ||
          tracker_.has_row_for_each_record(output))) {
      continue;
    }
    tracker_.write(output, is_tagged ? tags_of_output(output, number) : Tags(), join_);
    if (is_empty || (is_private && picks_by_value())) {
      const auto shadow = find_shadow(output);
      (is_empty ? shadow->unwritten : shadow->ragged) = true;
    }
  }
}

bool Tracker::Visit::may_be_python_code() const {
  return op_.name.find("::") != std::string::npos && reads_data() &&
         std::ranges::none_of(op_.arguments, &compat::Operator::Argument::written);
}

// A library's operator that is written in Python is followed like any other Python code. Returns
// whether that has accounted for all its results. If not, it counts as any operator without a rule.
bool Tracker::Visit::run_as_python_code() {
  const Findings earlier = tracker_.findings_;
  tracker_.findings_.exits.clear();
  const std::string line = tracker_.options_.current_line();
  std::optional<std::string> inner_line;
  auto* const outer = std::exchange(tracker_.line_of_next_operator_, &inner_line);
  {
    const auto leave = c10::make_scope_exit([&] { tracker_.line_of_next_operator_ = outer; });
    call_.run();
  }
  const auto is_unseen = [&](const at::Tensor& result) {
    const auto shadow = find_shadow(result);
    return !shadow || shadow->unwritten || !holds_data(result);
  };
  const bool is_followed = inner_line.value_or(line) != line && tracker_.findings_.exits.empty() &&
                           !any_tensor(call_.results(), is_unseen) &&
                           std::ranges::all_of(call_.results(), &c10::IValue::isTensor);
  tracker_.findings_.exits = earlier.exits;
  tracker_.findings_.values_left = earlier.values_left;
  return is_followed;
}

void Tracker::Visit::read_inputs() {
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    const compat::Operator::Argument& argument = op_.arguments[i];
    const bool is_unread = argument.is_output ||
                           (i == 0 && rule_ != nullptr &&
                            (rule_->ignores_self || (rule_->overwrites_self && argument.written)));
    if (is_unread) {
      continue;
    }
    const bool picks_rows =
        i == 0 && is_one_of(op_.name, {"index", "index_select", "gather", "embedding"});
    // Rows that are picked from the dataset as it stands are taken to be the records' own.
    const bool is_fetched = picks_rows && !tracker_.options_.client &&
                            any_tensor({arguments_.begin() + 1, arguments_.end()}, holds_data);
    for_each_tensor(arguments_[i], [&](const at::Tensor& tensor) {
      const auto shadow = find_shadow(tensor);
      if (shadow && shadow->unwritten && shadow->call == tracker_.call_ && !argument.written &&
          tensor.numel() != 0 && !(i == 0 && multiplies_self_by_zero())) {
        shadow->unwritten = false;
        tracker_.note_values_left(tracker_.place_of("code outside torch's dispatcher"));
      }
      if (tracker_.options_.client && !shadow && !picks_rows && !argument.written &&
          tracker_.may_be_dataset(tensor) && tracker_.findings_.whole_table.empty()) {
        tracker_.findings_.whole_table = tracker_.place_of(op_.name);
      }
      inputs_.push_back(
          {argument.name, tensor,
           is_fetched && !shadow ? Tags().with_rank(tensor.dim()) : tracker_.read(tensor, join_)});
    });
  }
}

bool Tracker::Visit::multiplies_self_by_zero() const {
  const c10::IValue* beta = call_.argument("beta");
  return beta != nullptr && op_.name.find("add") != std::string::npos && beta->isScalar() &&
         beta->toScalar().equal(0);
}

bool Tracker::Visit::reads_data() const {
  return std::ranges::any_of(inputs_, [](const Input& input) {
    return std::ranges::any_of(input.tags.values(), &Tag::is_private);
  });
}

// The results by their numbers, and after them whatever else was written to. Undefined stands for
// a result that has no values of its own.
std::vector<at::Tensor> Tracker::Visit::changed_tensors() const {
  std::vector<at::Tensor> written;
  for (std::size_t i = 0; i < arguments_.size(); ++i) {
    // The schemas of batch norm do not all admit to this.
    const bool is_statistic = op_.arguments[i].name.starts_with("running_") &&
                              std::ranges::any_of(arguments_, [](const c10::IValue& flag) {
                                return flag.isBool() && flag.toBool();
                              });
    if (op_.arguments[i].written || is_statistic) {
      for_each_tensor(arguments_[i], [&](const at::Tensor& tensor) { written.push_back(tensor); });
    }
  }
  std::vector<at::Tensor> changed;
  for (const c10::IValue& result : call_.results()) {
    if (!result.isList() && !(result.isTensor() && result.toTensor().defined())) {
      changed.emplace_back();
    }
    for_each_tensor(result, [&](const at::Tensor& tensor) {
      const bool was_written = std::erase_if(written, [&](const at::Tensor& other) {
                                 return other.is_same(tensor);
                               }) != 0;
      // Some views are not declared as such.
      const bool is_view = !was_written && std::ranges::any_of(inputs_, [&](const Input& input) {
        return compat::memory_of(input.tensor) == compat::memory_of(tensor);
      });
      changed.push_back(is_view ? at::Tensor() : tensor);
    });
  }
  changed.insert(changed.end(), written.begin(), written.end());
  return changed;
}

Tags Tracker::Visit::tags_of_output(const at::Tensor& output, std::size_t number) {
  const Operands operands{op_,
                          arguments_,
                          inputs_,
                          output,
                          number,
                          call_.results(),
                          join_,
                          tracker_.options_.records,
                          tracker_.sorting_};
  const auto are_all = [&](const auto& is_so) {
    return is_so(output) && std::ranges::all_of(inputs_, is_so, &Input::tensor);
  };
  const auto has_tags_by_row = [](const at::Tensor& tensor) {
    return compat::is_plainly_strided(tensor) || compat::is_sparse(tensor);
  };
  const Rule* rule = are_all(compat::is_plainly_strided) ? rule_
                     : are_all(has_tags_by_row)          ? find_sparse_rule(op_)
                                                         : nullptr;
  if (rule == nullptr) {
    return operands.everything();
  }
  if (output.numel() == 0) {
    return {};
  }
  if (tracker_.findings_.extent == 0 && output.requires_grad()) {
    const auto* data = std::ranges::find_if(inputs_, holds_data, &Input::tensor);
    tracker_.findings_.extent =
        data == inputs_.end() ? 0 : data->tensor.numel() / tracker_.options_.examples;
  }
  try {
    if (Tags tags = with_order_heeded(*rule, operands); tags.broadcasts_to(output.sizes())) {
      return tags;
    }
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the rule does not fit this call.
  }
  return operands.everything();
}

void Tracker::Visit::note_draw() {
  tracker_.findings_.drew_integers |= op_.name.starts_with("randint") ||
                                      is_one_of(op_.name, {"random_", "randperm", "multinomial"});
  if (!is_one_of(op_.name, {"rand", "uniform_"})) {
    return;
  }
  const at::Tensor& drawn = call_.results()[0].toTensor();
  if (drawn.numel() == 1 && drawn.is_cpu() && drawn.is_floating_point()) {
    const double from = op_.name == "rand" ? 0 : arguments_[1].toDouble();
    const double to = op_.name == "rand" ? 1 : arguments_[2].toDouble();
    tracker_.last_coin_ = to > from ? (drawn.item<double>() - from) / (to - from) : 0.5;
  }
}

void Tracker::Visit::note_loss_scaling() {
  const bool is_by_one_float = inputs_.size() == 2 && inputs_[0].tensor.requires_grad() &&
                               inputs_[1].tensor.dim() == 0 &&
                               inputs_[1].tensor.scalar_type() == at::kFloat;
  if (is_by_one_float && tracker_.options_.is_in_gradient_scaler()) {
    tracker_.findings_.scaled_losses = true;
  }
}

bool Tracker::Visit::picks_by_value() const {
  return is_one_of(op_.name, {"nonzero", "masked_select"}) ||
         (op_.name == "index" && std::ranges::any_of(inputs_, [](const Input& input) {
            return input.name == "indices" && input.tensor.scalar_type() == at::kBool &&
                   holds_data(input.tensor);
          }));
}

void Tracker::Visit::note_what_leaves() {
  if (op_.name == "sort" && inputs_[0].tags.has_several_records() && inputs_[0].tensor.dim() == 1) {
    tracker_.sort_place_ = tracker_.place_of("the order of sort");
    tracker_.note_exit(tracker_.sort_place_);
  }
  if (picks_by_value() ||
      is_one_of(op_.name, {"repeat_interleave", "bincount", "_pack_padded_sequence"}) ||
      op_.name.find("unique") != std::string::npos) {
    tracker_.note_exit(tracker_.place_of("the size of " + op_.name));
  }
  if (op_.name == "one_hot" && arguments_[1].toInt() < 0) {
    tracker_.note_values_left(tracker_.place_of("one_hot without num_classes"));
  }
  for (const c10::IValue& result : call_.results()) {
    if (result.isBool()) {
      tracker_.note_exit(tracker_.place_of(result.toBool() ? "a true test" : "a false test"));
    } else if (op_.name == "_local_scalar_dense" ||
               (result.isScalar() && op_.name.find("::") != std::string::npos)) {
      tracker_.note_values_left(
          tracker_.place_of(op_.name == "_local_scalar_dense" ? "item()" : op_.name));
    }
  }
}

}  // namespace shoal::provenance
