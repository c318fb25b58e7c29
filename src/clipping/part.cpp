#include "src/clipping/part.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <tuple>

namespace shoal::clipping {
namespace {

constexpr std::int64_t kFewestPartsInBundle = 8;

const at::Tensor& dense_gradients_of(const Part& part) {
  return dynamic_cast<const DenseTerm&>(*part.term).gradients();
}

}  // namespace

void Part::add_to(const at::Tensor& base, const at::Tensor& values, double factor) const {
  if (places.size() == 1) {
    places[0].of(base).add_(values, factor);
    return;
  }
  Tensors targets;
  std::vector<std::int64_t> lengths;
  for (const View& place : places) {
    targets.push_back(place.of(base));
    lengths.push_back(place.sizes[0]);
  }
  at::_foreach_add_(targets, values.split_with_sizes(lengths), factor);
}

void Part::add_weighted(const Backend& backend, const at::Tensor& base,
                        const Weights* weights) const {
  if (places.size() == 1) {
    term->add_weighted(backend, places[0].of(base), weights);
  } else {
    add_to(base, backend.weighted_sum(dense_gradients_of(*this), *weights));
  }
}

void sort_by_window(std::vector<Part>& parts) {
  std::ranges::stable_sort(parts, {}, &Part::window);
}

bool is_worth_bundling(const Part& part, const Backend& backend) {
  const auto* dense = dynamic_cast<const DenseTerm*>(part.term.get());
  return dense != nullptr &&
         dense->gradients().numel() * kFewestPartsInBundle <= backend.traits().values_in_launch &&
         part.places[0].reshaped({c10::multiply_integers(part.places[0].sizes)}).has_value();
}

std::vector<Part> bundled(const std::vector<Part>& parts, const Backend& backend) {
  struct Bundle {
    Tensors rows;
    std::vector<View> places;
    std::int64_t values = 0;
  };
  std::vector<Part> result;
  using Kind = std::tuple<std::size_t, std::size_t, at::ScalarType>;
  const auto finish = [&](const Kind& kind, Bundle bundle) {
    const auto [group, window, type] = kind;
    result.push_back(
        {group, dense_term(at::cat(bundle.rows, 1)), std::move(bundle.places), window});
  };
  std::map<Kind, Bundle> bundles;
  for (const Part& part : parts) {
    const at::Tensor& gradients = dense_gradients_of(part);
    const Kind kind{part.group, part.window, gradients.scalar_type()};
    Bundle& bundle = bundles[kind];
    if (bundle.values + gradients.numel() > backend.traits().values_in_launch) {
      finish(kind, std::exchange(bundle, {}));
    }
    const std::int64_t length = gradients.numel() / gradients.size(0);
    bundle.rows.push_back(light_reshape(gradients, {gradients.size(0), length}));
    bundle.places.push_back(part.places[0].reshaped({length}).value());
    bundle.values += gradients.numel();
  }
  for (auto& [kind, bundle] : bundles) {
    finish(kind, std::move(bundle));
  }
  return result;
}

}  // namespace shoal::clipping
