#include "shoal/engine.h"

#include "src/python/bindings/pickling.h"
#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

Engine make_engine(const AnyObject& model_view, const AnyObject& optimizer_view,
                   const AnyObject& sharded_model, const AnyObject& shard_files, const Plan& plan,
                   const ClipNorm& clip_norm, std::optional<std::int64_t> physical_batch_size,
                   const std::string& clipping, const std::string& clipping_method,
                   const KeyArgument& key, const LedgerArgument& ledger,
                   const ProcessGroupArgument& process_group, const ShardArgument& shard,
                   const TimeoutArgument& timeout, const std::optional<AdaptiveClipping>& adaptive,
                   const std::string& require, const std::optional<PrivateLoss>& private_loss) {
  const EngineOptions options{.clip_norm = clip_norm,
                              .physical_batch_size = physical_batch_size,
                              .clipping = parse_clipping(clipping),
                              .clipping_method = parse_clipping_method(clipping_method),
                              .key = key,
                              .ledger = ledger,
                              .process_group = world_of(process_group),
                              .shard = shard,
                              .timeout = seconds_of(timeout),
                              .adaptive = adaptive.value_or(AdaptiveClipping{}),
                              .require = parse_independence(require),
                              .private_loss = private_loss};
  Model model = model_of(model_view);
  model.sharding = sharding_of(sharded_model);
  model.shard_files = shard_files_of(shard_files);
  Optimizer optimizer = optimizer_of(optimizer_view);
  const py::gil_scoped_release released;
  return Engine(std::move(model), std::move(optimizer), plan, options);
}

void bind_adaptive_clipping(py::module_& module) {
  const AdaptiveClipping defaults;
  py::class_<AdaptiveClipping>(module, "AdaptiveClipping", "The settings of clipping='adaptive'.")
      .def(py::init<double, double, double, double, double>(), py::kw_only(),
           "target_quantile"_a = defaults.target_quantile, "rate"_a = defaults.rate,
           "budget_share"_a = defaults.budget_share, "min_clip_norm"_a = defaults.min_clip_norm,
           py::arg_v("max_clip_norm", defaults.max_clip_norm, "..."))
      .def_readonly("target_quantile", &AdaptiveClipping::target_quantile,
                    "The share of examples that should stay unclipped.")
      .def_readonly("rate", &AdaptiveClipping::rate,
                    "The rate of the update C <- C * exp(-rate * (unclipped share - target)).")
      .def_readonly("budget_share", &AdaptiveClipping::budget_share,
                    "The share of each step's budget that pays for the count.")
      .def_readonly("min_clip_norm", &AdaptiveClipping::min_clip_norm)
      .def_readonly("max_clip_norm", &AdaptiveClipping::max_clip_norm, "By default infinite.")
      .def(pickled_as(&AdaptiveClipping::target_quantile, &AdaptiveClipping::rate,
                      &AdaptiveClipping::budget_share, &AdaptiveClipping::min_clip_norm,
                      &AdaptiveClipping::max_clip_norm));
}

void bind_private_loss(py::module_& module) {
  py::class_<PrivateLoss>(module, "PrivateLoss", "Asks for a mean loss that may be published.")
      .def(py::init<double, double>(), py::kw_only(), "upper"_a,
           "budget_share"_a = PrivateLoss().budget_share)
      .def_readonly("upper", &PrivateLoss::upper,
                    "Each loss is clamped to [0, upper]. One that is not finite counts as upper.")
      .def_readonly("budget_share", &PrivateLoss::budget_share,
                    "The share of each step's budget that pays for the loss.")
      .def(pickled_as(&PrivateLoss::upper, &PrivateLoss::budget_share))
      .def("__repr__", [](const PrivateLoss& self) {
        return call_repr("PrivateLoss",
                         py::dict("upper"_a = self.upper, "budget_share"_a = self.budget_share));
      });
}

void bind_step_result(py::module_& module) {
  py::class_<Unprotected>(
      module, "Unprotected",
      "Exact figures from the data. The guarantee does not cover them, so do not publish them.")
      .def_readonly("loss", &Unprotected::loss,
                    "The mean loss of this rank's examples; NaN if it had none.")
      .def_readonly("indices", &Unprotected::indices, "This rank's examples.")
      .def_readonly("batch_size", &Unprotected::batch_size, "The examples drawn, over all ranks.")
      .def_readonly("local_batch_size", &Unprotected::local_batch_size)
      .def_readonly("norms", &Unprotected::norms,
                    "The gradient norms of this rank's examples, before clipping.")
      .def(pickled_as(&Unprotected::loss, &Unprotected::indices, &Unprotected::batch_size,
                      &Unprotected::local_batch_size, &Unprotected::norms));
  py::class_<StepResult>(module, "StepResult", "What Engine.step() returns.")
      .def_readonly("step", &StepResult::step, "Counted from 1: steps_taken after this step.")
      .def_readonly("unprotected", &StepResult::unprotected)
      .def_readonly("loss", &StepResult::loss,
                    "With private_loss, a noisy mean loss that may be published. Else None.")
      .def(pickled_as(&StepResult::step, &StepResult::unprotected, &StepResult::loss))
      .def("__repr__", [](const StepResult& self) {
        return call_repr("StepResult", py::dict("step"_a = self.step));
      });
}

void bind_check_result(py::module_& module) {
  py::class_<CheckResult>(module, "CheckResult", "What Engine.check() found.")
      .def_property_readonly(
          "clipping_method", [](const CheckResult& self) { return name_of(self.clipping_method); },
          R"("graph" or "one_at_a_time".)")
      .def_property_readonly(
          "independence", [](const CheckResult& self) { return name_of(self.independence); },
          R"("traced" or "tested".)")
      .def_readonly("obstacle", &CheckResult::obstacle,
                    "Why the examples go one at a time, unless you asked for that. Else empty.")
      .def(py::pickle(
          [](const CheckResult& self) {
            return std::tuple(std::string(name_of(self.clipping_method)),
                              std::string(name_of(self.independence)), self.obstacle);
          },
          [](const std::tuple<std::string, std::string, std::string>& state) {
            const auto& [method, independence, obstacle] = state;
            return CheckResult{parse_clipping_method(method), parse_independence(independence),
                               obstacle};
          }))
      .def("__repr__", [](const CheckResult& self) {
        return call_repr(
            "CheckResult",
            py::dict("clipping_method"_a = name_of(self.clipping_method),
                     "independence"_a = name_of(self.independence), "obstacle"_a = self.obstacle));
      });
}

// shoal/_training_step.py wraps and documents this class.
void bind_training_step(py::module_& module) {
  py::class_<TrainingStep>(module, "NativeStep", py::release_gil_before_calling_cpp_dtor())
      .def("next_call", &TrainingStep::next_call, ReleaseGil())
      .def("answer", &TrainingStep::answer, "losses"_a, ReleaseGil())
      .def(
          "answer_all",
          [](TrainingStep& self, const TensorFunctionArgument& loss_fn) {
            const LossFunction function = tensor_function_of(loss_fn);
            without_gil([&] { self.answer_all(function); });
          },
          "loss_fn"_a)
      .def_property_readonly("is_answered", &TrainingStep::is_answered)
      .def("release", &TrainingStep::release, ReleaseGil())
      .def("abandon", &TrainingStep::abandon, ReleaseGil())
      .def(
          "__enter__", [](TrainingStep& self) -> TrainingStep& { return self; },
          py::return_value_policy::reference)
      .def("__exit__", [](TrainingStep& self, const py::Args<AnyObject>&) {
        without_gil([&] { self.abandon(); });
      });
}

}  // namespace

void bind_engine(py::module_& module) {
  bind_adaptive_clipping(module);
  bind_private_loss(module);
  bind_step_result(module);
  bind_check_result(module);
  bind_training_step(module);

  // shoal/_engine.py wraps and documents this class.
  py::class_<Engine>(module, "NativeEngine", py::release_gil_before_calling_cpp_dtor())
      .def(py::init(&make_engine), "model"_a, "optimizer"_a, "sharded_model"_a, "shard_files"_a,
           "plan"_a, py::kw_only(), "clip_norm"_a, "physical_batch_size"_a, "clipping"_a,
           "clipping_method"_a, "key"_a, "ledger"_a, "process_group"_a, "shard"_a, "timeout"_a,
           "adaptive"_a, "require"_a, "private_loss"_a)
      .def("begin_step", &Engine::begin_step, ReleaseGil())
      .def(
          "check",
          [](Engine& self, const TensorFunctionArgument& loss_fn) {
            const LossFunction function = tensor_function_of(loss_fn);
            return without_gil([&] { return self.check(function); });
          },
          "loss_fn"_a)
      .def("notice_update", &Engine::notice_update, "parameters"_a)
      .def("declare_public_updates", &Engine::declare_public_updates)
      .def("report", &Engine::report, ReleaseGil())
      .def("physical_batches", &Engine::physical_batches, "step"_a, ReleaseGil())
      .def("set_physical_batch_size", &Engine::set_physical_batch_size, "size"_a)
      .def("save_without_weights", &Engine::save_without_weights, "path"_a, ReleaseGil())
      .def("close", &Engine::close, ReleaseGil())
      .def("request_stop", &Engine::request_stop)
      .def(
          "save",
          [](Engine& self, const std::filesystem::path& path, const NamedTensors& tensors,
             const std::string& json, bool trainable_only) {
            self.save(path, {.extra = {tensors, json}, .trainable_only = trainable_only});
          },
          "path"_a, "tensors"_a, "json"_a, "trainable_only"_a, ReleaseGil())
      .def(
          "load",
          [](Engine& self, const std::filesystem::path& path, bool assume_no_lost_steps) {
            SavedState extra = self.load(path, {.assume_no_lost_steps = assume_no_lost_steps});
            return std::pair(std::move(extra.tensors), std::move(extra.json));
          },
          "path"_a, "assume_no_lost_steps"_a, ReleaseGil())
      .def(
          "start_or_resume",
          [](Engine& self, const std::filesystem::path& path, const NamedTensors& tensors,
             const std::string& json, bool trainable_only, bool assume_no_lost_steps) {
            SavedState extra = self.start_or_resume(
                path, {.extra = {tensors, json}, .trainable_only = trainable_only},
                {.assume_no_lost_steps = assume_no_lost_steps});
            return std::pair(std::move(extra.tensors), std::move(extra.json));
          },
          "path"_a, "tensors"_a, "json"_a, "trainable_only"_a, "assume_no_lost_steps"_a,
          ReleaseGil())
      .def_property_readonly("plan", [](const Engine& self) { return self.plan(); })
      .def_property_readonly("done", &Engine::done)
      .def_property_readonly("steps_taken", &Engine::steps_taken)
      .def_property_readonly("checking", &Engine::checking)
      .def_property_readonly("clip_norm", &Engine::clip_norm)
      .def_property_readonly("clipping_method",
                             [](const Engine& self) { return name_of(self.clipping_method()); })
      .def_property_readonly("rank", [](const Engine& self) { return self.world().rank(); })
      .def_property_readonly("world_size", [](const Engine& self) { return self.world().size(); });
}

}  // namespace shoal::python
