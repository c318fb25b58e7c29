#pragma once

// LibTorch's generated nodes, and their fields as plain values. Only sources in this directory
// include it.

#include <torch/csrc/autograd/generated/Functions.h>

#include <cstdint>
#include <vector>

#include "src/compat/graph.h"

namespace shoal::compat {

namespace ops = torch::autograd::generated;

// Null for a node of another type.
template <typename Backward>
Backward* fields_if(Node node) {
  auto& backward = node.backward();
  return typeid(backward) == typeid(Backward) ? static_cast<Backward*>(&backward) : nullptr;
}

// Throws std::bad_cast for a node of another type.
template <typename Backward>
Backward& fields_of(Node node) {
  return dynamic_cast<Backward&>(node.backward());
}

// The type of an integer field depends on the node and on LibTorch's version, so each is read
// through these. A dimension that counts from the end stays negative, even if it is held unsigned.
inline std::int64_t plain_int(std::int64_t value) {
  return value;
}
inline std::int64_t plain_int(const c10::SymInt& value) {
  return value.expect_int();
}
inline at::IntArrayRef plain_ints(const std::vector<std::int64_t>& values) {
  return values;
}
inline at::IntArrayRef plain_ints(const std::vector<c10::SymInt>& values) {
  return C10_AS_INTARRAYREF_SLOW(values);
}
inline at::IntArrayRef plain_ints(const c10::OptionalArray<std::int64_t>& values) {
  return values.list ? plain_ints(*values.list) : at::IntArrayRef();
}

}  // namespace shoal::compat
