#include "shoal/privacy/sampler.h"

#include "src/python/bindings/pickling.h"
#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

constexpr const char* kSamplerIsSecret =
    "a Sampler cannot be pickled or copied: it holds a secret key, and a copy would serve the same "
    "batches again. Pass its sampling instead, and make a Sampler where it is needed";

// A pass takes its epoch at the first batch, not when it is made: a DataLoader with workers makes
// an iterator that it never uses.
class SamplerPass {
 public:
  explicit SamplerPass(Sampler& sampler) : sampler_(&sampler) {}

  std::vector<std::int64_t> next() {
    if (!position_) {
      position_ = sampler_->begin();
    }
    if (*position_ == std::default_sentinel) {
      throw py::stop_iteration();
    }
    const Sampler::Iterator current = *position_;
    ++*position_;
    return without_gil([&] { return *current; });
  }

 private:
  Sampler* sampler_;
  std::optional<Sampler::Iterator> position_;
};

void bind_key(py::module_& module) {
  py::class_<Key>(module, "Key",
                  "The secret from which batches and noise are drawn. It cannot be printed, "
                  "pickled or read back.")
      .def(py::init<>(), "A fresh 256-bit key from the operating system.")
      .def_static(
          "shared",
          [](const Annotated<"torch.distributed.ProcessGroup | None">& process_group) {
            const py::object training =
                py::module_::import("shoal._torch_version").attr("import_training")();
            return Annotated<"shoal._privacy.Key">(training.attr("shared_key")(process_group));
          },
          "process_group"_a = py::none(),
          "One fresh key for all ranks of a torch.distributed group, by default the default one. "
          "Every rank must call it.")
      .def_static("insecure_from_seed", &Key::insecure_from_seed, "seed"_a,
                  "The same key on every machine, for tests. Whoever guesses the seed can subtract "
                  "the noise, so a run that uses it reports secure=False.")
      .def_property_readonly("secure", &Key::secure, "False for a key that stems from a seed.")
      .def_property_readonly("is_shared", &Key::is_shared, "Whether every rank holds this key.")
      .def("__reduce__",
           refusal_to_pickle("a Key cannot be pickled or copied, as it is secret; make another "
                             "with Key(), or share one with Key.shared()"))
      .def("__repr__",
           [](const Key& self) { return self.secure() ? "<shoal.Key>" : "<shoal.Key, insecure>"; });
}

}  // namespace

void bind_sampler(py::module_& module) {
  bind_key(module);

  py::class_<SamplerPass>(module, "_SamplerPass")
      .def(
          "__iter__", [](SamplerPass& self) { return &self; }, py::return_value_policy::reference)
      .def("__next__", &SamplerPass::next)
      .def("__reduce__", refusal_to_pickle(kSamplerIsSecret));

  py::class_<Sampler>(module, "Sampler", R"(This rank's share of each global batch.

Each pass gives one epoch of index lists, so it serves as a DataLoader's batch_sampler. The ranks'
shares are disjoint and nothing is padded, so a share may be empty. rank and world_size default to
those of torch.distributed, or of the launcher. Several ranks need Key.shared().)")
      .def(py::init([](const Sampling& sampling, std::optional<Key> key, std::optional<int> rank,
                       std::optional<int> world_size) {
             default_to_process_group(rank, world_size);
             return Sampler(sampling,
                            {.key = std::move(key), .rank = rank, .world_size = world_size});
           }),
           "sampling"_a, "key"_a = py::none(), "rank"_a = py::none(), "world_size"_a = py::none())
      .def(
          "__iter__", [](Sampler& self) { return SamplerPass(self); }, py::keep_alive<0, 1>())
      .def("__reduce__", refusal_to_pickle(kSamplerIsSecret))
      .def("__len__", &Sampler::size)
      .def("set_epoch", &Sampler::set_epoch, "epoch"_a,
           "Chooses the next pass's epoch. Without it, the epoch advances by itself.")
      .def_property_readonly("epoch", &Sampler::epoch, "The epoch of the next pass.")
      .def_property_readonly("sampling", [](const Sampler& self) { return self.sampling(); })
      .def_property_readonly("rank", &Sampler::rank)
      .def_property_readonly("world_size", &Sampler::world_size);
}

}  // namespace shoal::python
