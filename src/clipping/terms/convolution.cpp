#include "src/clipping/terms/convolution.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "src/clipping/backends/cpu/convolutions.h"
#include "src/clipping/terms/late_convolution.h"
#include "src/clipping/terms/ragged_product.h"

namespace shoal::clipping {
namespace {

// A gradient with more values than this takes much memory, if it also outweighs its factors.
constexpr std::int64_t kBulkyGradient = std::int64_t{1} << 16;

bool is_bulky(const ConvolvedBatch& batch) {
  const std::int64_t factors =
      (batch.images.numel() + batch.responses.numel()) / batch.runs.examples();
  return batch.convolution.size() > std::max(2 * factors, kBulkyGradient);
}

bool suits_kernels(const ConvolvedBatch& batch, const Backend& backend) {
  return backend.traits().convolves && batch.images.scalar_type() != at::kDouble;
}

// Gram matrices come on top of the product that the sum needs, while gradients replace it. So they
// must cost under half of it, or, where the gradients would take much memory, under all.
bool patch_grams_pay(const ConvolvedBatch& batch) {
  const Convolution& convolution = batch.convolution;
  const std::int64_t tokens = batch.runs.rows() * convolution.place_count() / batch.runs.examples();
  return convolution.groups == 1 &&
         tokens * (convolution.weight[0] + convolution.patch_size()) * (is_bulky(batch) ? 1 : 2) <
             convolution.size();
}

TermPtr product_of_patches(const ConvolvedBatch& batch, at::ScalarType type) {
  const auto& [images, responses, convolution, runs] = batch;
  const std::int64_t count = images.size(0) * convolution.place_count();
  const auto by_token = [&](const at::Tensor& columns) {
    return columns.movedim(1, -1).reshape({count, -1});
  };
  const at::Tensor outputs = by_token(responses.to(type));
  const at::Tensor inputs =
      by_token(convolution.patches(images.to(type)).flatten(1, convolution.patch_dims()));
  if (!runs.are_even()) {
    return ragged_product_term(outputs, inputs, runs.times(convolution.place_count()));
  }
  return product_term(outputs.unflatten(0, {runs.examples(), -1}),
                      inputs.unflatten(0, {runs.examples(), -1}));
}

}  // namespace

at::Tensor ConvolutionTerm::dense(const Backend& backend, std::int64_t first, std::int64_t count,
                                  at::ScalarType type) const {
  const auto& [images, responses, convolution, runs] = batch_;
  return backend
      .convolution_gradients(
          {runs.rows_of(images, first, count), runs.rows_of(responses, first, count), convolution,
           runs.only(first, count)},
          type)
      .values;
}

TermPtr ConvolutionTerm::put_off(const Backend& backend) const {
  const bool pays = suits_kernels(batch_, backend) &&
                    choose_method(batch_, is_bulky(batch_), /*may_wait=*/true) ==
                        ConvolutionMethod::late_gradients;
  return pays ? std::make_shared<LateConvolution>(batch_) : nullptr;
}

TermPtr ConvolutionTerm::settle(const Backend& backend) {
  const bool by_kernels = suits_kernels(batch_, backend);
  const auto type = by_kernels ? at::kFloat : backend.products().gradient_type(batch_.images);
  const bool takes_grams =
      by_kernels
          ? choose_method(batch_, is_bulky(batch_), /*may_wait=*/false) == ConvolutionMethod::grams
          : patch_grams_pay(batch_);
  if (takes_grams) {
    return by_kernels ? nullptr : product_of_patches(batch_, type);
  }
  const auto [values, squares] = backend.convolution_gradients(batch_, type);
  return dense_term(values, squares);
}

void ConvolutionTerm::add_squared_norms(NormTally& tally) {
  tally.add_sums(convolution_gram_sums(batch_));
}

void ConvolutionTerm::add_weighted(const Backend& /*backend*/, const at::Tensor& target,
                                   const Weights* weights) const {
  add_weighted_convolutions(target, batch_, *weights);
}

void ConvolutionTerm::erase(const at::Tensor& examples) {
  const at::Tensor owners = batch_.runs.owners_on(batch_.images.device());
  const at::Tensor erased = per_example(at::isin(owners, examples), batch_.images);
  batch_.images = batch_.images.masked_fill(erased, 0);
  batch_.responses = batch_.responses.masked_fill(erased, 0);
}

}  // namespace shoal::clipping
