#include "src/clipping/terms/convolution.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "src/clipping/backends/cpu/convolutions.h"
#include "src/clipping/terms/ragged_product.h"

namespace shoal::clipping {
namespace {

// A gradient with more values than this takes much memory, if it also outweighs its factors.
constexpr std::int64_t kBulkyGradient = std::int64_t{1} << 16;

class ConvolutionTerm final : public Term {
 public:
  ConvolutionTerm(at::Tensor images, at::Tensor responses, Convolution convolution, Runs runs)
      : images_(std::move(images)),
        responses_(std::move(responses)),
        convolution_(std::move(convolution)),
        runs_(std::move(runs)) {}

  Shape shape() const override { return convolution_.weight; }

  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override {
    return backend
        .convolution_gradients(
            {runs_.rows_of(images_, first, count), runs_.rows_of(responses_, first, count),
             convolution_, runs_.only(first, count)},
            type)
        .values;
  }

  TermPtr settle(const Backend& backend) override {
    const bool by_kernels = backend.traits().convolves && images_.scalar_type() != at::kDouble;
    const auto type = by_kernels ? at::kFloat : backend.products().gradient_type(images_);
    const std::int64_t factors = (images_.numel() + responses_.numel()) / runs_.examples();
    const bool bulky = convolution_.size() > std::max(2 * factors, kBulkyGradient);
    const bool takes_grams = convolution_.groups == 1 && patch_grams_pay(bulky);
    method_ = by_kernels    ? choose_method(batch(), bulky)
              : takes_grams ? ConvolutionMethod::grams
                            : ConvolutionMethod::keep_gradients;
    if (method_ == ConvolutionMethod::keep_gradients) {
      const auto [values, squares] = backend.convolution_gradients(batch(), type);
      return dense_term(values, squares);
    }
    if (by_kernels) {
      return nullptr;
    }
    const std::int64_t count = images_.size(0) * convolution_.place_count();
    const auto by_token = [&](const at::Tensor& columns) {
      return columns.movedim(1, -1).reshape({count, -1});
    };
    const at::Tensor outputs = by_token(responses_.to(type));
    const at::Tensor inputs =
        by_token(convolution_.patches(images_.to(type)).flatten(1, convolution_.patch_dims()));
    if (!runs_.are_even()) {
      return ragged_product_term(outputs, inputs, runs_.times(convolution_.place_count()));
    }
    return product_term(outputs.unflatten(0, {runs_.examples(), -1}),
                        inputs.unflatten(0, {runs_.examples(), -1}));
  }

  // Only a term that the CPU's kernels suit is left unsettled.
  void add_squared_norms(NormTally& tally) override {
    if (method_ == ConvolutionMethod::grams) {
      tally.add_sums(convolution_gram_sums(batch()));
    } else {
      tally.add_squares(squared_norms_of_convolutions(batch()));
    }
  }

  void add_weighted(const Backend& /*backend*/, const at::Tensor& target,
                    const Weights* weights) const override {
    if (method_ == ConvolutionMethod::grams) {
      add_weighted_convolutions(target, batch(), *weights);
    } else {
      add_recomputed_convolutions(target, batch(), *weights);
    }
  }

  void erase(const at::Tensor& examples) override {
    const at::Tensor erased =
        per_example(at::isin(runs_.owners_on(images_.device()), examples), images_);
    images_ = images_.masked_fill(erased, 0);
    responses_ = responses_.masked_fill(erased, 0);
  }

 private:
  ConvolvedBatch batch() const { return {images_, responses_, convolution_, runs_}; }

  // Gram matrices come on top of the product that the sum needs, while gradients replace it. So
  // they must cost under half of it, or, where the gradients would take much memory, under all.
  bool patch_grams_pay(bool bulky) const {
    const std::int64_t tokens = runs_.rows() * convolution_.place_count() / runs_.examples();
    return tokens * (convolution_.weight[0] + convolution_.patch_size()) * (bulky ? 1 : 2) <
           convolution_.size();
  }

  at::Tensor images_;
  at::Tensor responses_;
  Convolution convolution_;
  Runs runs_;
  ConvolutionMethod method_ = ConvolutionMethod::keep_gradients;
};

}  // namespace

TermPtr convolution_term(const at::Tensor& images, const at::Tensor& responses,
                         Convolution convolution, Runs runs) {
  return std::make_shared<ConvolutionTerm>(images, responses, std::move(convolution),
                                           std::move(runs));
}

}  // namespace shoal::clipping
