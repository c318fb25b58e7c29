#include "src/independence/router.h"

#include <ATen/ATen.h>

#include <cmath>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/clipping/graph/operation.h"

namespace shoal::independence {
namespace {

// A replay that slows a pass by less than this is not worth a warning.
constexpr double kCostWorthTelling = 3;

// One digit, as a time says a little about the batch.
std::string times_as_long(double ratio) {
  const double unit = std::pow(10, std::floor(std::log10(std::max(ratio, 1.0))));
  return detail::text("about ", std::max(std::llround(std::round(ratio / unit) * unit), 1LL),
                      " times as long as plain training");
}

}  // namespace

Router::Router(Inspector& inspector, clipping::Clipper& clipper, ClippingMethod method)
    : inspector_(inspector),
      clipper_(clipper),
      method_(method),
      on_graph_(method != ClippingMethod::one_at_a_time) {}

Task<BatchFigures> Router::add(at::Tensor indices, model::Sum sum, Key key, bool size_recurs) {
  inspector_.begin_batch(key, size_recurs);
  // One example has nothing to mix with, and needs no trace.
  if (indices.numel() == 1) {
    co_return co_await add_one_at_a_time(indices, sum);
  }

  const bool checked = inspector_.check_is_due();
  bool whole = on_graph_;
  if (checked) {
    whole = co_await check(indices);
  }

  std::optional<BatchFigures> figures;
  if (whole) {
    figures = co_await add_from_graph(indices, sum, checked);
  }
  const bool is_from_graph = figures.has_value();
  if (!is_from_graph) {
    stopwatch_ = Clock::now();
    figures = co_await add_one_at_a_time(indices, sum);
  }
  co_await warn_of_cost(indices, is_from_graph);

  // The model has changed itself where it did not before.
  if (!checked && inspector_.check_is_due()) {
    co_await check(indices);
  }
  co_return *figures;
}

ClippingMethod Router::last_method() const {
  return on_graph_ ? ClippingMethod::graph : ClippingMethod::one_at_a_time;
}

Task<bool> Router::check(at::Tensor indices, const Doubt* doubt) {
  const Clearance clearance =
      co_await inspector_.check(std::move(indices), clipper_.bounds().smallest(), doubt);
  if (method_ == ClippingMethod::one_at_a_time) {
    co_return false;
  }
  costly_replay_ = clearance.costly_replay;
  if (clearance.obstacle) {
    leave_graph(*clearance.obstacle);
  } else if (clearance.settled) {
    on_graph_ = true;
    obstacle_.clear();
  }
  co_return on_graph_&& clearance.settled;
}

void Router::leave_graph(const std::string& obstacle) {
  if (method_ == ClippingMethod::graph) {
    throw PrivacyError("clipping_method is 'graph', but " + obstacle +
                       ". Use 'auto', which then clips one example at a time.");
  }
  on_graph_ = false;
  obstacle_ = obstacle;
}

Task<> Router::warn_of_cost(at::Tensor indices, bool is_from_graph) {
  const std::string cause = is_from_graph ? costly_replay_ : obstacle_;
  if (cause.empty() || std::exchange(is_from_graph ? timed_replay_ : warned_, true)) {
    co_return;
  }
  const double seconds = std::chrono::duration<double>(Clock::now() - stopwatch_).count();
  const double plain = co_await inspector_.seconds_of_plain_pass(std::move(indices));
  if (!is_from_graph) {
    warn("Clipping one example at a time, which is exact but took " +
         times_as_long(seconds / plain) + ", because " + cause +
         ". Set clipping_method to 'one_at_a_time' to accept that, or register a rule.");
  } else if (seconds >= kCostWorthTelling * plain) {
    warn("Clipping took " + times_as_long(seconds / plain) + ", because " + cause +
         " computes large weights from parameters, and is run backwards once for each example. "
         "Apply the parameters to the activations instead, or freeze them.");
  }
}

Task<std::optional<BatchFigures>> Router::add_from_graph(at::Tensor indices, model::Sum sum,
                                                         bool checked) {
  std::unique_ptr<clipping::ClippedBatch> batch;
  std::optional<std::string> obstacle;
  const auto clip_batch = [&](const at::Tensor& losses) {
    try {
      batch = clipper_.clip_batch(losses, inspector_.witness(), sum, inspector_.transfer());
    } catch (const clipping::Unsupported& unsupported) {
      obstacle = unsupported.what();
    }
  };
  stopwatch_ = Clock::now();
  std::optional<Doubt> doubt = co_await inspector_.train(indices, clip_batch);
  if (doubt) {
    checked = true;
    const bool cleared = co_await check(indices, &*doubt);
    // It has the same random draws again, and is followed again.
    if (cleared) {
      stopwatch_ = Clock::now();
      co_await inspector_.train(indices, clip_batch);
    }
  }
  if (obstacle) {
    // The model has taken a new path, which may be one to refuse.
    if (!checked) {
      co_await check(indices);
    }
    leave_graph(*obstacle);
  }
  co_return batch ? std::optional(clipper_.add_batch(*batch, sum)) : std::nullopt;
}

Task<BatchFigures> Router::add_one_at_a_time(at::Tensor indices, model::Sum sum) {
  BatchFigures figures;
  const auto add_example = [&](const at::Tensor& loss) {
    const BatchFigures one = clipper_.add_example(loss, sum);
    figures.losses.push_back(one.losses[0]);
    figures.norms.push_back(one.norms[0]);
  };
  for (std::int64_t position = 0; position < indices.numel(); ++position) {
    co_await inspector_.train(indices.narrow(0, position, 1), add_example);
  }
  co_return figures;
}

}  // namespace shoal::independence
