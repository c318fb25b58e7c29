#pragma once

// The making of nodes, and the one call of autograd's engine. Only sources in this directory
// include it.

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/engine.h>

#include <vector>

#include "src/compat/autograd.h"

namespace shoal::compat {

// Nodes are held by std::shared_ptr up to LibTorch 2.11, and by c10::intrusive_ptr since.
using NodeOwner = decltype(torch::autograd::Edge::function);

template <typename Derived, typename Pointer = NodeOwner, typename... Arguments>
Pointer make_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    return std::make_shared<Derived>(std::forward<Arguments>(arguments)...);
  } else {
    return c10::make_intrusive<Derived>(std::forward<Arguments>(arguments)...);
  }
}

// The gradients at `targets`. Without targets, they are added to the leaves' .grad instead.
inline Tensors run_autograd(const std::vector<torch::autograd::Edge>& roots, const Tensors& seeds,
                            bool keep_graph, const std::vector<torch::autograd::Edge>& targets) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return torch::autograd::Engine::get_default_engine().execute(
      roots, seeds, keep_graph, /*create_graph=*/false, /*accumulate_grad=*/targets.empty(),
      targets);
}

inline std::vector<torch::autograd::Edge> gradient_edges(at::TensorList tensors) {
  std::vector<torch::autograd::Edge> edges;
  edges.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    edges.push_back(torch::autograd::impl::gradient_edge(tensor));
  }
  return edges;
}

}  // namespace shoal::compat
