// Python tells provenance whose samples a batch is made of, and asks whose losses it has.

#include "src/independence/provenance/tracker.h"
#include "src/model/random_state.h"
#include "src/python/bindings/training/bindings.h"

namespace shoal::python {
namespace {

using provenance::Tag;
using provenance::Tags;
using provenance::Tracker;

// Owners are positions in the batch, or one of these.
constexpr std::int64_t kPublic = -1;
constexpr std::int64_t kNoOneRecord = -2;
// An array that broadcasts to a tensor: its shape, and its values in row-major order.
using Owners = std::pair<std::vector<std::int64_t>, std::vector<std::int64_t>>;

std::shared_ptr<Tracker> current_tracker() {
  auto tracker = std::dynamic_pointer_cast<Tracker>(compat::current_interceptor());
  if (!tracker) {
    throw std::logic_error("no records are being followed on this thread");
  }
  return tracker;
}

void set_owners(const at::Tensor& tensor, const Owners& owners) {
  Tags::Values values;
  for (const std::int64_t owner : owners.second) {
    values.push_back(owner == kPublic ? Tag() : Tag(Tag::record, owner));
  }
  const Tags tags({owners.first.begin(), owners.first.end()}, std::move(values));
  if (!tags.broadcasts_to(tensor.sizes())) {
    throw py::value_error("the owners do not broadcast to the tensor's shape");
  }
  current_tracker()->own(tensor, tags);
}

Owners owners_of(const at::Tensor& tensor) {
  const Tags tags = current_tracker()->tags_of(tensor);
  Owners owners{{tags.sizes().begin(), tags.sizes().end()}, {}};
  for (const Tag tag : tags.values()) {
    owners.second.push_back(!tag.is_private()           ? kPublic
                            : tag.kind() == Tag::record ? tag.number()
                                                        : kNoOneRecord);
  }
  return owners;
}

// Follows records outside an engine's call, as in a loader's worker.
struct Following {
  explicit Following(std::int64_t examples, const py::typing::Callable<py::str()>& current_line)
      : tracker(std::make_shared<Tracker>(
            Tracker::Options{.examples = examples,
                             .current_line = current_line.cast<std::function<std::string()>>()})) {}

  std::shared_ptr<Tracker> tracker;
  std::optional<compat::Interception> interception;
};

struct Unfollowed {
  std::optional<compat::NoInterception> guard;
};

}  // namespace

void bind_provenance(py::module_& module) {
  module.attr("PUBLIC") = kPublic;
  module.attr("NO_ONE_RECORD") = kNoOneRecord;
  module.def("set_owners", &set_owners, "tensor"_a, "owners"_a,
             "No one else may have the tensor's memory.");
  module.def("owners_of", &owners_of, "tensor"_a);
  module.def(
      "note_values_left",
      [](const std::string& where) { current_tracker()->note_values_left(where); }, "where"_a);
  module.def(
      "note_sizes",
      [](std::vector<std::int64_t> sizes) { current_tracker()->note_sizes(std::move(sizes)); },
      "sizes"_a);

  module.def(
      "seed_torch_secretly",
      [] { model::seed_random_state(Model(NamedTensors()), at::kCPU, Key()); },
      "From the system's entropy, with more bits than torch.seed() takes.");

  py::class_<Following>(module, "Following", "Follows records within a `with` block.")
      .def(py::init<std::int64_t, const py::typing::Callable<py::str()>&>(), "examples"_a,
           "current_line"_a)
      .def("__enter__",
           [](Following& self) {
             compat::claim_dispatch_key();
             self.interception.emplace(self.tracker);
           })
      .def("__exit__",
           [](Following& self, const py::Args<AnyObject>&) { self.interception.reset(); })
      .def_property_readonly("exits",
                             [](const Following& self) { return self.tracker->findings().exits; })
      .def_property_readonly("found_mixing", [](const Following& self) {
        return !self.tracker->findings().mixing.empty();
      });

  py::class_<Unfollowed>(module, "Unfollowed", "Hides a `with` block from provenance and checks.")
      .def(py::init<>())
      .def("__enter__", [](Unfollowed& self) { self.guard.emplace(); })
      .def("__exit__", [](Unfollowed& self, const py::Args<AnyObject>&) { self.guard.reset(); });
}

}  // namespace shoal::python
