#pragma once

// Autograd nodes for operations that shoal computes itself.

#include <memory>
#include <string>
#include <vector>

#include "src/compat/graph.h"
#include "src/compat/saved_layers.h"

namespace shoal::compat {

class OwnOperation {
 public:
  virtual ~OwnOperation() = default;

  virtual std::string name() const = 0;
  // The inputs' gradients, of which only the `needed` ones count. A result's may be undefined.
  virtual Tensors backward(const Tensors& gradients, const Tensors& saved,
                           const std::vector<bool>& needed) const = 0;
};

// Records that `results` came from `inputs`, if a gradient is wanted. No one else has them yet.
void attach(std::shared_ptr<const OwnOperation> operation, const Tensors& inputs,
            const Tensors& results, const Tensors& saved);

// Null for another kind of node.
const OwnOperation* own_operation_of(Node node);
SavedTensor saved_by_own_node(Node node, std::size_t which);

// A backward pass that builds a graph leaves this node, which cannot be run.
inline constexpr const char* kSecondDerivativeName = "RecurrenceBackwardBackward";

}  // namespace shoal::compat
