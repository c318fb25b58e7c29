#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "shoal/model.h"
#include "shoal/world.h"

namespace shoal {

/// The outcome of check_replicas(), which is the same on every rank.
struct ReplicaCheck {
  /// The first parameter or buffer that is not the same everywhere.
  std::string name;
  /// The ranks on which it differs from rank 0's.
  std::vector<int> ranks;
  /// A sentence that says so. Empty if all is the same.
  std::string message;

  bool identical() const { return ranks.empty(); }
  explicit operator bool() const { return identical(); }
};

/// Whether `tensor` has the same type, shape and bits on all ranks. Collective.
ReplicaCheck check_replicas(const at::Tensor& tensor, const World& world = World::from_launcher());
/// The same for each parameter, and then each buffer, of `model`.
ReplicaCheck check_replicas(const Model& model, const World& world = World::from_launcher());

}  // namespace shoal
