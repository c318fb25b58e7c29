#pragma once

#include <cstddef>
#include <vector>

#include "src/clipping/backends/backend.h"
#include "src/clipping/types.h"

namespace shoal::clipping {

// Adds up the parts of examples' squared norms, for each group of parameters. Parts of one shape
// share a launch where the back end asks for that.
class NormTally {
 public:
  NormTally(const Backend& backend, std::size_t groups, std::int64_t examples, at::Device device);

  const Backend& backend() const { return backend_; }
  // That of the parts that follow.
  void set_group(std::size_t group) { group_ = static_cast<std::int64_t>(group); }

  // The squared norms of `rows`, which are the very numbers that go into the sum.
  void add_rows(const at::Tensor& rows);
  // The same, where those norms are known. [examples] in double.
  void add_squares(const at::Tensor& squares);
  // The sum of all elementwise products. They can cancel, which the error shows.
  void add_products(const InnerProducts& first, const InnerProducts& second);
  // The same, where they have been summed.
  void add_sums(const SumsOfProducts& sums);

  // [2, groups, examples] in double: the squared norms, and how far rounding may have moved them.
  at::Tensor totals();

 private:
  struct Launch {
    Tensors firsts;
    Tensors seconds;
    std::vector<std::int64_t> groups;
    std::vector<double> errors;
  };

  void run(const Launch& launch);
  at::Tensor totals_by_loop() const;
  // Adds up `rows`, which are [..., parts, examples], by their parts' groups.
  at::Tensor by_group(const at::Tensor& rows, const std::vector<std::int64_t>& groups) const;

  const Backend& backend_;
  std::int64_t groups_;
  std::int64_t examples_;
  at::Device device_;
  std::int64_t group_ = 0;
  std::vector<Launch> waiting_;
  // Each is [examples].
  Tensors squares_;
  std::vector<std::int64_t> groups_of_squares_;
  // Each is [3, parts * examples], and the other two have an entry for each part.
  Tensors sums_;
  std::vector<std::int64_t> groups_of_sums_;
  std::vector<double> errors_;
};

}  // namespace shoal::clipping
