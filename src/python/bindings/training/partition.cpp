#include "shoal/partition.h"

#include "src/python/bindings/training/bindings.h"

namespace shoal::python {

void bind_partition(py::module_& module) {
  module.def(
      "check_part",
      [](const PartitionPart& part, const std::vector<std::int64_t>& validation,
         const ProcessGroupArgument& process_group) {
        const World world = world_of(process_group);
        return without_gil([&] { return check_partition(part, world, validation); });
      },
      "part"_a, "validation"_a, "process_group"_a);
}

}  // namespace shoal::python
