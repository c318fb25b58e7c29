#include "shoal/mechanism.h"

#include "shoal/batch_memory_manager.h"
#include "src/mechanism/gpu/kernel_compiler.h"
#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

constexpr const char* kMechanismDoc =
    R"(A plan's sampled Gaussian mechanism, for any vector that a record contributes.

size is that vector's length, and clip_norm the bound on its L2 norm. purpose is what the ledger
says that the run is for. The other arguments are as for Engine.)";

constexpr const char* kMechanismStepDoc =
    R"(Charges a step, and returns its noisy mean on every rank.

contributions maps an int64 tensor of dataset indices to a matrix with one row for each. A row must
depend on its own record and on earlier releases alone. Rows are clipped and summed over all ranks;
the sum gets noise, and is divided by the plan's batch size. If contributions raises, nothing is
released and the next call retries the same draw.)";

constexpr const char* kManagerDoc =
    R"(Knows this rank's share of each logical batch, refuses any other, and cuts it up.

It is for a loop of your own, and adds no noise and charges nothing. Steps are counted from 0,
through all epochs. A Sampler with the same key draws the same batches.)";

Mechanism make_mechanism(const Plan& plan, std::int64_t size, double clip_norm,
                         std::optional<std::int64_t> physical_batch_size, const KeyArgument& key,
                         const LedgerArgument& ledger, const ProcessGroupArgument& process_group,
                         const ShardArgument& shard, const TimeoutArgument& timeout,
                         at::ScalarType dtype, const DeviceArgument& device,
                         const std::string& purpose) {
  const MechanismOptions options{.size = size,
                                 .clip_norm = clip_norm,
                                 .physical_batch_size = physical_batch_size,
                                 .key = key,
                                 .ledger = ledger,
                                 .process_group = world_of(process_group),
                                 .shard = shard,
                                 .timeout = seconds_of(timeout),
                                 .dtype = dtype,
                                 .device = device_of(device),
                                 .purpose = purpose};
  return without_gil([&] { return Mechanism(plan, options); });
}

BatchMemoryManager make_manager(const Sampling& sampling,
                                std::optional<std::int64_t> physical_batch_size,
                                const KeyArgument& key, const ProcessGroupArgument& process_group,
                                const ShardArgument& shard, const TimeoutArgument& timeout) {
  const BatchMemoryManagerOptions options{.physical_batch_size = physical_batch_size,
                                          .key = key,
                                          .process_group = world_of(process_group),
                                          .shard = shard,
                                          .timeout = seconds_of(timeout)};
  return without_gil([&] { return BatchMemoryManager(sampling, options); });
}

void bind_batch_memory_manager(py::module_& module) {
  py::class_<BatchMemoryManager>(module, "BatchMemoryManager", kManagerDoc,
                                 py::release_gil_before_calling_cpp_dtor())
      .def(py::init(&make_manager), "sampling"_a, py::kw_only(),
           "physical_batch_size"_a = py::none(), "key"_a = py::none(),
           "process_group"_a = py::none(), "shard"_a = py::none(), "timeout"_a = py::none())
      .def("physical_batches", &BatchMemoryManager::physical_batches, "step"_a, ReleaseGil(),
           "This rank's share of a step, as int64 tensors of indices. None of them is empty.")
      .def(
          "split",
          [](const BatchMemoryManager& self, std::int64_t step,
             const Annotated<"torch.Tensor | collections.abc.Sequence[int]">& indices) {
            const py::object torch = py::module_::import("torch");
            // An empty list would become a float tensor.
            const py::object dtype =
                py::len(indices) == 0 ? torch.attr("int64") : py::object(py::none());
            const auto tensor =
                torch.attr("as_tensor")(indices, "dtype"_a = dtype).cast<at::Tensor>();
            return without_gil([&] { return self.split(step, tensor); });
          },
          "step"_a, "indices"_a,
          "Cuts indices, which must be this rank's share of the step. Every rank must call it; if "
          "any has too many, too few, repeated or foreign examples, all raise PrivacyError.");
}

}  // namespace

void bind_mechanism(py::module_& module) {
  module.def(
      "compile_noise_kernel",
      [](int architecture, const std::optional<std::string>& nvrtc) {
        return py::bytes(detail::compile_noise_kernel(nvrtc ? *nvrtc : detail::nvrtc_of_libtorch(),
                                                      architecture));
      },
      py::arg("architecture"), py::arg("nvrtc") = py::none(),
      "For tests: the GPU's noise kernel as machine code, by default from torch's own NVRTC.");
  bind_batch_memory_manager(module);

  py::class_<Mechanism>(module, "Mechanism", kMechanismDoc,
                        py::release_gil_before_calling_cpp_dtor())
      .def(py::init(&make_mechanism), "plan"_a, py::kw_only(), "size"_a, "clip_norm"_a,
           "physical_batch_size"_a = py::none(), "key"_a = py::none(), "ledger"_a = py::none(),
           "process_group"_a = py::none(), "shard"_a = py::none(), "timeout"_a = py::none(),
           "dtype"_a = at::kFloat, "device"_a = "cpu", "purpose"_a = MechanismOptions{}.purpose)
      .def(
          "step",
          [](Mechanism& self, const TensorFunctionArgument& contributions) {
            const ContributionFunction function = tensor_function_of(contributions);
            return without_gil([&] { return self.step(function); });
          },
          "contributions"_a, kMechanismStepDoc)
      .def_property_readonly("done", &Mechanism::done)
      .def_property_readonly("steps_taken", &Mechanism::steps_taken)
      .def_property_readonly("plan", [](const Mechanism& self) { return self.plan(); })
      .def("report", &Mechanism::report, ReleaseGil(), "The guarantee of the steps so far.")
      .def("close", &Mechanism::close, ReleaseGil(),
           "Ends the run and lets go of the ledger. report() still works.")
      .def(
          "__enter__", [](Mechanism& self) { return &self; }, py::return_value_policy::reference)
      .def("__exit__",
           [](Mechanism& self, const py::Args<AnyObject>&) { without_gil([&] { self.close(); }); });
}

}  // namespace shoal::python
