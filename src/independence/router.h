#pragma once

#include <chrono>
#include <string>

#include "shoal/clipping.h"
#include "src/clipping/clipper.h"
#include "src/independence/inspector.h"

namespace shoal::independence {

using clipping::BatchFigures;

// Takes each physical batch to the clipper: whole where the checks allow that, and otherwise one
// example at a time.
class Router {
 public:
  Router(Inspector& inspector, clipping::Clipper& clipper, ClippingMethod method);

  // Adds a batch, which is not empty, to `sum`. If it throws, `sum` is to be discarded.
  // The loss function's random draws come from `key`. See Inspector::begin_batch for `size_recurs`.
  Task<BatchFigures> add(at::Tensor indices, model::Sum sum, Key key, bool size_recurs);

  // `graph` or `one_at_a_time`; before the first batch, the one that will be tried.
  ClippingMethod last_method() const;
  // Why that is not `graph`, unless it was asked for.
  const std::string& obstacle() const { return obstacle_; }

 private:
  using Clock = std::chrono::steady_clock;

  // Returns whether this batch may be clipped from the graph.
  Task<bool> check(at::Tensor indices, const Doubt* doubt = nullptr);
  // Until the next check.
  void leave_graph(const std::string& obstacle);
  // Once for each way of being slow, after a batch that was.
  Task<> warn_of_cost(at::Tensor indices, bool is_from_graph);
  // Nothing if the batch was not added.
  Task<std::optional<BatchFigures>> add_from_graph(at::Tensor indices, model::Sum sum,
                                                   bool checked);
  Task<BatchFigures> add_one_at_a_time(at::Tensor indices, model::Sum sum);

  Inspector& inspector_;
  clipping::Clipper& clipper_;
  ClippingMethod method_;
  bool on_graph_;
  std::string obstacle_;
  std::string costly_replay_;
  bool warned_ = false;
  bool timed_replay_ = false;
  // When the calls began that added the last batch.
  Clock::time_point stopwatch_;
};

}  // namespace shoal::independence
