#include "src/model/stale_model.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <set>
#include <unordered_set>

#include "privacy/base/text.h"
#include "shoal/privacy/errors.h"
#include "src/compat/graph.h"
#include "src/compat/tensors.h"

namespace shoal::model {

void refuse_new_parameters(const Model& model) {
  const std::vector<std::string> names = model.new_parameters();
  if (!names.empty()) {
    throw PrivacyError(detail::text(
        "The parameter '", names.front(), "'",
        names.size() > 1 ? detail::text(" and ", names.size() - 1, " more") : "",
        " came into the model after the engine was made, and would never be trained. Make the "
        "engine last, after any new layer or load_state_dict(assign=True), or freeze what is "
        "new."));
  }
}

void refuse_losses_of_a_copy(const at::Tensor& losses, const Slots& slots) {
  if (!losses.requires_grad()) {
    return;
  }
  std::unordered_set<const void*> own;
  for (const Slot& slot : slots) {
    own.insert(compat::identity_of(slot.parameter));
  }
  std::multiset<std::vector<std::int64_t>> other_shapes;
  const compat::Graph graph(losses);
  for (const compat::Node node : graph.nodes()) {
    if (const at::Tensor leaf = node.leaf(); leaf.defined()) {
      if (own.contains(compat::identity_of(leaf))) {
        return;
      }
      other_shapes.insert(leaf.sizes().vec());
    }
  }
  const auto twins = std::ranges::count_if(slots, [&](const Slot& slot) {
    return !other_shapes.extract(slot.parameter.sizes().vec()).empty();
  });
  if (2 * twins > std::ssize(slots)) {
    throw PrivacyError(
        "The losses depend on none of the engine's parameters, such as '" + slots.front().name +
        "', but on others of the same shapes, which would never be trained. Use the very model "
        "that the engine was made with in the loss function, and not a copy of it.");
  }
}

}  // namespace shoal::model
