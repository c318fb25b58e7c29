#include "shoal/canaries.h"

#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

constexpr const char* kCanariesDoc =
    R"(Records of a run whose gradients each point along an axis of their own.

A fair coin decides for each whether it contributes that gradient or nothing. count is 2000 by
default, or every record if there are fewer. gradient_norm should be far above the clip norm. Every
rank must call the constructor.)";

constexpr const char* kAuditCanariesDoc =
    R"(Runs plan on the real engine with canaries for records, and bounds its epsilon from below.

The result has a finding if the bound is above the engine's report. Every rank must call it. The
other arguments are as for Engine.)";

Canaries make_canaries(std::int64_t dataset_size, std::optional<std::int64_t> count,
                       double gradient_norm, const KeyArgument& key,
                       const ProcessGroupArgument& process_group, const DeviceArgument& device) {
  const CanaryOptions options{count, gradient_norm, key, world_of(process_group),
                              device_of(device)};
  return without_gil([&] { return Canaries(dataset_size, options); });
}

ScoreAudit audit_engine(const Plan& plan, std::optional<std::int64_t> canaries, double confidence,
                        double clip_norm, std::optional<std::int64_t> physical_batch_size,
                        const std::string& clipping, const std::string& clipping_method,
                        const KeyArgument& key, const ProcessGroupArgument& process_group,
                        const ShardArgument& shard) {
  const EngineOptions options{.clip_norm = clip_norm,
                              .physical_batch_size = physical_batch_size,
                              .clipping = parse_clipping(clipping),
                              .clipping_method = parse_clipping_method(clipping_method),
                              .key = key,
                              .process_group = world_of(process_group),
                              .shard = shard};
  return without_gil([&] { return audit_canaries(plan, options, canaries, confidence); });
}

}  // namespace

void bind_canaries(py::module_& module) {
  py::class_<Canaries>(module, "Canaries", kCanariesDoc)
      .def(py::init(&make_canaries), "dataset_size"_a, py::kw_only(), "count"_a = py::none(),
           "gradient_norm"_a = CanaryOptions{}.gradient_norm, "key"_a = py::none(),
           "process_group"_a = py::none(), "device"_a = "cpu")
      .def_property_readonly(
          "parameter", &Canaries::parameter,
          "One weight for each canary. Give it to the engine, alone or beside a model's.")
      .def("losses", &Canaries::losses, "indices"_a, "record_losses"_a = py::none(),
           "For the loss function. A canary takes the place of the record at its index; the other "
           "records keep their entries of record_losses, or contribute nothing.")
      .def("observe", &Canaries::observe, "clip_norm"_a = 1.0,
           "Call after each step. Under adaptive clipping, pass the bound that the step used.")
      .def("audit", &Canaries::audit, "claim"_a, py::kw_only(), "confidence"_a = 0.95,
           "The lower bound on epsilon, with a finding if it is above that of the report `claim`.");
  module.def("audit_canaries", &audit_engine, "plan"_a, py::kw_only(), "canaries"_a = py::none(),
             "confidence"_a = 0.95, "clip_norm"_a = 1.0, "physical_batch_size"_a = py::none(),
             "clipping"_a = "flat", "clipping_method"_a = "auto", "key"_a = py::none(),
             "process_group"_a = py::none(), "shard"_a = py::none(), kAuditCanariesDoc);
}

}  // namespace shoal::python
