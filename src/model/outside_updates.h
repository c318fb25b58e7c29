#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "shoal/model.h"
#include "src/compat/memory.h"

namespace shoal::model {

// Says that this gradient has had its noise, so that no engine takes it for the user's own.
void mark_as_released(const at::Tensor& gradient);

// Notices weights that are trained between an engine's steps, on gradients without noise.
class OutsideUpdates {
 public:
  explicit OutsideUpdates(const NamedTensors& parameters);

  // Takes the weights and their gradients as they are now to be accounted for. Only the engine
  // should step the `optimized` ones; another optimizer may adjust and apply the gradients of the
  // rest.
  void accept(const std::vector<at::Tensor>& optimized);

  // Whether an optimizer that stepped `parameters` now would make such an update.
  bool would_follow_from(const std::vector<at::Tensor>& parameters) const;
  // Whether the optimized weights have changed, and one still has such a gradient.
  bool have_happened() const;

 private:
  struct Accepted {
    at::Tensor parameter;
    bool is_optimized = false;
    std::optional<compat::WeakMemory> gradient;
    std::int64_t gradient_version = 0;

    bool has_users_gradient() const;
  };

  std::unordered_map<const void*, Accepted> accepted_;
  // The smallest optimized parameter and its values. LibTorch's optimizers leave versions alone.
  at::Tensor probe_;
  at::Tensor probe_values_;
};

}  // namespace shoal::model
