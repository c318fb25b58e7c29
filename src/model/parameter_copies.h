#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "shoal/model.h"
#include "src/model/buffer_copies.h"

namespace shoal::model {

// Lets changes to the parameters be undone. One is copied only when something is about to write to
// it, which in most models never happens.
class ParameterCopies {
 public:
  explicit ParameterCopies(const NamedTensors& parameters) : parameters_(parameters) {}

  // Takes the parameters as they are now for the values to return to.
  void update();
  bool is_parameter(const at::Tensor& tensor) const;
  // Any tensor may be passed.
  void before_write(const at::Tensor& tensor);
  // Puts the parameters back, and adds what had changed to `changes`. Returns the names of those
  // that were written to without before_write(), and so cannot be put back.
  std::set<std::string> undo_changes(Changes& changes);
  void apply(const Changes& changes) const;

 private:
  struct Original {
    // The parameter's memory, which assigning to `.data` replaces.
    at::Tensor memory;
    std::int64_t version;
    at::Tensor values;
  };

  const NamedTensors& parameters_;
  std::vector<Original> originals_;
  std::unordered_multimap<const void*, std::size_t> by_memory_;
};

}  // namespace shoal::model
