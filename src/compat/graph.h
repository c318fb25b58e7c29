#pragma once

// Walking autograd's graph. Inputs and outputs are those of the forward operation, so they are the
// other way round from LibTorch's, which speaks of the backward pass.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "src/compat/autograd.h"

namespace torch::autograd {
struct Node;
}

namespace shoal::compat {

struct Edge;

// An operation, or none. It is a plain pointer, valid while the Graph that it came from lives.
class Node {
 public:
  Node() = default;
  explicit Node(torch::autograd::Node* backward) : backward_(backward) {}

  explicit operator bool() const { return backward_ != nullptr; }
  bool operator==(const Node&) const = default;

  std::string name() const;
  // Grows with each node that a thread makes. See next_node_number().
  std::uint64_t number() const;
  std::size_t input_count() const;
  std::uint32_t output_count() const;
  // Without a node if that input needs no gradient.
  Edge input(std::size_t index) const;
  Edge output(std::uint32_t index) const;

  // The tensor whose .grad this node fills, or an undefined one.
  at::Tensor leaf() const;
  // False for a custom autograd function, which may do anything.
  bool is_builtin() const;
  // Whether the user's code can change a gradient at this node.
  bool has_gradient_hooks() const;

  // LibTorch's own node, for this directory and for users' rules.
  torch::autograd::Node& backward() const { return *backward_; }

  struct Hash {
    std::size_t operator()(Node node) const noexcept {
      return std::hash<const void*>()(node.backward_);
    }
  };

 private:
  torch::autograd::Node* backward_ = nullptr;
};

// A tensor of the forward pass, known by the node that made it.
struct Edge {
  Node node;
  std::uint32_t output = 0;

  bool operator==(const Edge&) const = default;

  Shape shape() const;
  at::TensorOptions options() const;
};

// The nodes that a tensor was computed by, which it keeps alive.
class Graph {
 public:
  Graph() = default;
  // `result` requires a gradient.
  explicit Graph(const at::Tensor& result);

  Edge root() const { return root_; }
  // Each node comes after all that it leads to.
  const std::vector<Node>& nodes() const { return nodes_; }

 private:
  Edge root_;
  std::vector<Node> nodes_;
  // LibTorch's pointers to the nodes, whose type differs between its versions.
  std::shared_ptr<const void> owners_;
};

std::uint64_t next_node_number();

// The name of the node that copy_() leaves, which follows no pattern of the others.
inline constexpr const char* kCopyNodeName = "torch::autograd::CopyBackwards";

}  // namespace shoal::compat
