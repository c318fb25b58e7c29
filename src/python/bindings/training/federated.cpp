#include "shoal/federated.h"

#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

constexpr const char* kFederatedDoc =
    R"(DP-FedAvg and DP-SCAFFOLD on simulated clients, with a guarantee for each client's whole data.

In the plan, dataset_size counts clients, a step is a round, and unit must name a client. algorithm
is "fedavg" or "scaffold". clip_norm bounds a client's whole upload. Set stateful_clients if your
function keeps anything for a client between rounds; like SCAFFOLD, that needs Poisson sampling or
full participation. public_initial_corrections has one row for each client, and must not come from
the private data. The other arguments are as for Engine.)";

constexpr const char* kFederatedStepDoc =
    R"(One round: the drawn clients train, and the noisy mean of their uploads updates the model.

loss_fn(client, local_step) returns the model's loss, as one number, on data of that client alone.
If it raises, nothing has changed and the next call retries the same clients.)";

using ModelArgument = Annotated<
    "torch.nn.Module | collections.abc.Mapping[str, torch.Tensor] | "
    "collections.abc.Iterable[tuple[str, torch.Tensor]]">;
using ClientLossArgument = py::typing::Callable<at::Tensor(py::int_, py::int_)>;

FederatedEngine make_federated_engine(const ModelArgument& model, const Plan& plan,
                                      const std::string& algorithm, double clip_norm,
                                      double local_learning_rate, std::int64_t local_steps,
                                      double server_learning_rate, bool stateful_clients,
                                      const std::optional<at::Tensor>& public_initial_corrections,
                                      const KeyArgument& key, const LedgerArgument& ledger,
                                      const ProcessGroupArgument& process_group,
                                      const ShardArgument& shard, const TimeoutArgument& timeout) {
  const FederatedOptions options{.algorithm = parse_federated_algorithm(algorithm),
                                 .clip_norm = clip_norm,
                                 .local_learning_rate = local_learning_rate,
                                 .local_steps = local_steps,
                                 .server_learning_rate = server_learning_rate,
                                 .stateful_clients = stateful_clients,
                                 .public_initial_corrections = public_initial_corrections,
                                 .key = key,
                                 .ledger = ledger,
                                 .process_group = world_of(process_group),
                                 .shard = shard,
                                 .timeout = seconds_of(timeout)};
  Model view = model_of(model);
  return without_gil([&] { return FederatedEngine(std::move(view), plan, options); });
}

void take_round(FederatedEngine& self, const ClientLossArgument& loss_fn) {
  const auto call = [&](std::int64_t client, std::int64_t local_step) {
    const py::gil_scoped_acquire gil;
    const py::object loss = loss_fn(client, local_step);
    if (!py::isinstance(loss, py::module_::import("torch").attr("Tensor"))) {
      throw py::type_error("loss_fn must return the client's loss as a tensor");
    }
    return loss.cast<at::Tensor>();
  };
  without_gil([&] { self.step(call); });
}

}  // namespace

void bind_federated(py::module_& module) {
  const FederatedOptions defaults;
  py::class_<FederatedEngine>(module, "FederatedEngine", kFederatedDoc,
                              py::release_gil_before_calling_cpp_dtor())
      .def(py::init(&make_federated_engine), "model"_a, "plan"_a, py::kw_only(),
           "algorithm"_a = std::string(name_of(defaults.algorithm)), "clip_norm"_a,
           "local_learning_rate"_a, "local_steps"_a = defaults.local_steps,
           "server_learning_rate"_a = defaults.server_learning_rate, "stateful_clients"_a = false,
           "public_initial_corrections"_a = py::none(), "key"_a = py::none(),
           "ledger"_a = py::none(), "process_group"_a = py::none(), "shard"_a = py::none(),
           "timeout"_a = py::none())
      .def("step", &take_round, "loss_fn"_a, kFederatedStepDoc)
      .def_property_readonly("done", &FederatedEngine::done)
      .def_property_readonly("steps_taken", &FederatedEngine::steps_taken)
      .def("global_correction", &FederatedEngine::global_correction,
           "SCAFFOLD's, flat, in the order of the trainable parameters. It may be published.")
      .def("unprotected_client_correction", &FederatedEngine::unprotected_client_correction,
           "client"_a, "Of a client that this rank owns. The guarantee does not cover it.")
      .def("report", &FederatedEngine::report, ReleaseGil(), "The guarantee of the rounds so far.")
      .def("close", &FederatedEngine::close, ReleaseGil(),
           "Ends the run and lets go of the ledger. report() still works.")
      .def(
          "__enter__", [](FederatedEngine& self) { return &self; },
          py::return_value_policy::reference)
      .def("__exit__", [](FederatedEngine& self, const py::Args<AnyObject>&) {
        without_gil([&] { self.close(); });
      });
}

}  // namespace shoal::python
