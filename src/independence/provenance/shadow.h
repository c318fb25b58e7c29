#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

#include "src/independence/provenance/pattern.h"

namespace shoal::provenance {

// What is known of one piece of memory. It lasts as long as the memory, so that what one call has
// left behind is seen by the next. There is one table of these for the process.
struct Shadow {
  Pattern pattern;
  // The call that the tags' numbers refer to.
  std::int64_t call = 0;
  // That call was a federated client's, so the records' numbers hold for later such calls too.
  bool of_clients = false;
  // It came from empty(), and no operator has written to it since.
  bool unwritten = false;
  // Its rows were picked by their values, so which row comes where depends on all of them.
  bool ragged = false;
};

// Null if nothing is known.
std::shared_ptr<Shadow> find_shadow(const at::Tensor& tensor);
std::shared_ptr<Shadow> find_or_add_shadow(const at::Tensor& tensor);
// Nothing is known of the memory from here on.
void forget_shadow(const at::Tensor& tensor);
void forget_freed_memory();

// Whether any call has put data anywhere in this tensor's memory.
bool holds_data(const at::Tensor& tensor);

}  // namespace shoal::provenance
