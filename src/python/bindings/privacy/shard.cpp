#include "shoal/privacy/shard.h"

#include "privacy/sampling/launcher.h"
#include "src/python/bindings/pickling.h"
#include "src/python/bindings/privacy/bindings.h"

namespace shoal::python {
namespace {

constexpr const char* kShardDoc =
    R"(One rank's view of a dataset that is cut into world_size parts, without padding.

rank and world_size default to those of torch.distributed, or of the launcher.

strategy   'round_robin', 'contiguous', 'shuffled' (by seed and epoch) or 'stratified' (by labels).
labels     One whole number for each record. Other strategies use them only for statistics().
drop_last  Leaves dataset_size % world_size records out, so that all parts are equal in size.
copies     How many ranks hold each part. Exactly one of them owns it.)";

using Indices = Annotated<"collections.abc.Iterable[typing.SupportsIndex]">;
using Labels = Annotated<"collections.abc.Iterable[typing.SupportsIndex] | None">;

Shard make_shard(std::int64_t dataset_size, std::optional<int> rank, std::optional<int> world_size,
                 const std::string& strategy, std::uint64_t seed, const Labels& labels,
                 bool drop_last, int copies) {
  default_to_process_group(rank, world_size);
  const detail::Placement placement = detail::resolve_placement(rank, world_size);
  ShardOptions options{parse_shard_strategy(strategy), seed, std::nullopt, drop_last, copies};
  if (!labels.is_none()) {
    options.labels = list_of<std::int64_t>(labels, "labels must be whole numbers");
  }
  return without_gil([&] {
    return Shard(dataset_size, placement.rank, placement.world_size, std::move(options));
  });
}

// The constructor's arguments, the epoch, and the owner of each part.
py::tuple shard_state(const Shard& shard) {
  const ShardOptions& options = shard.options();
  return py::make_tuple(py::make_tuple(shard.dataset_size(), shard.rank(), shard.world_size(),
                                       name_of(options.strategy), options.seed, options.labels,
                                       options.drop_last, options.copies),
                        shard.epoch(), shard.owners());
}

Shard shard_from_state(const py::tuple& state) {
  auto shard = py::type::of<Shard>()(*state[0]).cast<Shard>();
  shard.set_epoch(state[1].cast<std::int64_t>());
  int part = 0;
  for (const int owner : state[2].cast<std::vector<int>>()) {
    shard.hand_over(part++, owner);
  }
  return shard;
}

void bind_partition_check(py::module_& module) {
  py::class_<PartitionPart>(module, "PartitionPart",
                            "The global indices that one rank owns, for check_partition(). Ranks "
                            "that agree on the partition have the same fingerprint.")
      .def(py::init([](std::int64_t dataset_size, const Indices& indices,
                       std::uint64_t fingerprint) {
             return PartitionPart{dataset_size, fingerprint,
                                  list_of<std::int64_t>(indices, "indices must be whole numbers")};
           }),
           "dataset_size"_a, "indices"_a, "fingerprint"_a = 0)
      .def_readonly("dataset_size", &PartitionPart::dataset_size)
      .def_readonly("indices", &PartitionPart::indices)
      .def_readonly("fingerprint", &PartitionPart::fingerprint)
      .def(pickled_as(&PartitionPart::dataset_size, &PartitionPart::fingerprint,
                      &PartitionPart::indices));

  py::class_<PartitionCheck>(module, "PartitionCheck",
                             "The outcome of check_partition(). It is true if all checks passed.")
      .def_readonly("ranks_agree", &PartitionCheck::ranks_agree)
      .def_readonly("disjoint", &PartitionCheck::disjoint)
      .def_readonly("covers_dataset", &PartitionCheck::covers_dataset)
      .def_readonly("disjoint_from_validation", &PartitionCheck::disjoint_from_validation)
      .def_readonly("problems", &PartitionCheck::problems, "A sentence for each failed check.")
      .def_property_readonly("ok", &PartitionCheck::ok)
      .def("__bool__", &PartitionCheck::ok)
      .def(pickled_as(&PartitionCheck::ranks_agree, &PartitionCheck::disjoint,
                      &PartitionCheck::covers_dataset, &PartitionCheck::disjoint_from_validation,
                      &PartitionCheck::problems))
      .def("__repr__", [](const PartitionCheck& self) {
        return call_repr("PartitionCheck", py::dict("problems"_a = self.problems));
      });
  module.def("partition_part", &partition_part, "shard"_a, ReleaseGil());
  module.def(
      "check_parts",
      [](const std::vector<PartitionPart>& parts, const std::vector<std::int64_t>& validation) {
        return check_partition(parts, validation);
      },
      "parts"_a, "validation"_a, ReleaseGil());
}

}  // namespace

void bind_shard(py::module_& module) {
  py::class_<ShardStatistics>(
      module, "ShardStatistics",
      "Exact counts from the data, which are not private. str() is a table.")
      .def_readonly("sizes", &ShardStatistics::sizes, "The records that each rank owns.")
      .def_readonly("dropped", &ShardStatistics::dropped)
      .def_readonly("imbalance_ratio", &ShardStatistics::imbalance_ratio,
                    "The largest size over the smallest.")
      .def_readonly("balanced", &ShardStatistics::balanced, "Whether that is at most 1.1.")
      .def_readonly("label_counts", &ShardStatistics::label_counts, "One dict for each rank.")
      .def(pickled_as(&ShardStatistics::sizes, &ShardStatistics::dropped,
                      &ShardStatistics::imbalance_ratio, &ShardStatistics::balanced,
                      &ShardStatistics::label_counts))
      .def("__str__", &ShardStatistics::to_string);

  py::class_<Shard>(module, "Shard", kShardDoc)
      .def(py::init(&make_shard), "dataset_size"_a, "rank"_a = py::none(),
           "world_size"_a = py::none(), "strategy"_a = "round_robin", "seed"_a = 0,
           "labels"_a = py::none(), "drop_last"_a = false, "copies"_a = 1)
      .def_property_readonly("indices", &Shard::indices,
                             "The global indices of the records that this rank holds.")
      .def_property_readonly("owned_indices", &Shard::owned_indices,
                             "Those that it also owns. They differ only with copies.")
      .def("__len__", &Shard::size)
      .def("to_global", &Shard::to_global, "local_index"_a, "The record at a local index.")
      .def("to_local", &Shard::to_local, "global_index"_a,
           "The local index, or None if this rank does not hold the record.")
      .def("owner_of", &Shard::owner_of, "global_index"_a,
           "The one rank that trains on and counts the record, or None if it was dropped.")
      .def("owns", &Shard::owns, "global_index"_a, "Whether that is this rank.")
      .def("set_epoch", &Shard::set_epoch, "epoch"_a, "Deals the records anew under 'shuffled'.")
      .def("holders_of", &Shard::holders_of, "part"_a, "The ranks that hold a copy of a part.")
      .def("hand_over", &Shard::hand_over, "part"_a, "new_owner"_a,
           "Makes another holder the owner of a part. Every rank must make the same call.")
      .def("statistics", &Shard::statistics, "Sizes and labels of all ranks. Not private.")
      .def_property_readonly("owners", &Shard::owners, "The rank that owns each part.")
      .def_property_readonly("dropped", &Shard::dropped, "The number of records without an owner.")
      .def_property_readonly("fingerprint", &Shard::fingerprint,
                             "Equal on ranks that agree about the partition.")
      .def_property_readonly("dataset_size", &Shard::dataset_size)
      .def_property_readonly("rank", &Shard::rank)
      .def_property_readonly("world_size", &Shard::world_size)
      .def_property_readonly("epoch", &Shard::epoch)
      .def_property_readonly("strategy",
                             [](const Shard& self) { return name_of(self.options().strategy); })
      .def(py::pickle(&shard_state, &shard_from_state))
      .def("__repr__", [](const Shard& self) {
        return call_repr("Shard",
                         py::dict("dataset_size"_a = self.dataset_size(), "rank"_a = self.rank(),
                                  "world_size"_a = self.world_size(),
                                  "strategy"_a = name_of(self.options().strategy)));
      });

  bind_partition_check(module);
}

}  // namespace shoal::python
