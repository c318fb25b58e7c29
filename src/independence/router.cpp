#include "src/independence/router.h"

#include <ATen/ATen.h>

#include "shoal/privacy/errors.h"
#include "src/clipping/graph/operation.h"

namespace shoal::independence {

Router::Router(Inspector& inspector, clipping::Clipper& clipper, ClippingMethod method)
    : inspector_(inspector),
      clipper_(clipper),
      method_(method),
      on_graph_(method != ClippingMethod::one_at_a_time) {}

Task<BatchFigures> Router::add(at::Tensor indices, at::Tensor sum, Key key, bool size_recurs) {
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
  if (!figures) {
    figures = co_await add_one_at_a_time(indices, sum);
  }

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
  if (std::exchange(warned_, true)) {
    return;
  }
  warn("Clipping one example at a time, which is exact but slow, because " + obstacle +
       ". Set clipping_method to 'one_at_a_time' to accept that, or register a rule.");
}

Task<std::optional<BatchFigures>> Router::add_from_graph(at::Tensor indices, at::Tensor sum,
                                                         bool checked) {
  std::unique_ptr<clipping::ClippedBatch> batch;
  std::optional<std::string> obstacle;
  const auto clip_batch = [&](const at::Tensor& losses) {
    try {
      batch = clipper_.clip_batch(losses, sum, inspector_.transfer());
    } catch (const clipping::Unsupported& unsupported) {
      obstacle = unsupported.what();
    }
  };
  std::optional<Doubt> doubt = co_await inspector_.train(indices, clip_batch);
  if (doubt) {
    checked = true;
    const bool cleared = co_await check(indices, &*doubt);
    // It has the same random draws again, and is followed again.
    if (cleared) {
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

Task<BatchFigures> Router::add_one_at_a_time(at::Tensor indices, at::Tensor sum) {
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
