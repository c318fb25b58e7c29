#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "src/clipping/backends/cpu/convolutions.h"
#include "src/clipping/backends/cpu/float_products.h"

namespace shoal::clipping {
namespace {

// Images are padded this many values at a time, which stay in the cache.
constexpr std::int64_t kValuesPaddedAtOnce = std::int64_t{1} << 15;
// A thread's cache holds two such gradients, beside the operands.
constexpr std::int64_t kLargestCachedGradient = std::int64_t{1} << 15;
// A value's way to memory and back takes as long as this many multiplications of vectors.
constexpr double kCostOfKeptValue = 6;
// The allocator maps more values than this anew in each step, which takes three times as long.
constexpr double kMostValuesReused = 1 << 23;
// For a second product or the Gram matrices, with the copies of their operands.
constexpr double kCostOfMultiplication = 1.5;

// One thread's work. A gradient is written as [patch, out channels], so that vectors run along the
// channels, and the patches need no copy.
class GradientWriter {
 public:
  explicit GradientWriter(const Convolution& convolution)
      : convolution_(convolution),
        responses_(convolution.place_count(),
                   convolution.weight[0] + kWidestVector * (convolution.groups > 1 ? 1 : 0)) {}

  // From now on, images are taken from these.
  void load(const at::Tensor& images, const at::Tensor& responses) {
    images_ = convolution_.padded(images.to(at::kFloat));
    if (is_by_channel()) {
      // With whole vectors of channels.
      Shape shape(images_.movedim(1, -1).sizes());
      shape.back() = responses_.stride();
      images_ =
          at::zeros(shape, at::kFloat).narrow(-1, 0, images.size(1)).movedim(-1, 1).copy_(images_);
    }
    given_responses_ = responses.to(at::kFloat).flatten(2);
    if (images_.strides().slice(1) != at::IntArrayRef(strides_)) {
      strides_ = Shape(images_.strides().slice(1));
      const at::IntArrayRef pixels = images_.strides().slice(2);
      patch_ = offsets_of(
          View{{convolution_.weight[1]}, {images_.stride(1)}}.by(convolution_.kernel_in(pixels)));
      places_ = offsets_of(convolution_.places_in(pixels));
    }
  }

  void write(std::int64_t image, const Result& gradient) const {
    const std::int64_t channels = convolution_.weight[0];
    FloatRows right = responses_.rows(std::ssize(places_));
    right.width = channels;
    copy_matrix(
        {values_at(given_responses_, image), right.count, channels, given_responses_.stride(2)},
        given_responses_.stride(1), responses_.data(), right.stride);
    Gathered left{values_at(images_, image), patch_, places_};
    if (is_by_channel()) {
      multiply_by_channel(left, right, gradient);
      return;
    }
    right.width = channels / convolution_.groups;
    Result of_group = gradient;
    for (std::int64_t group = 0; group < convolution_.groups; ++group) {
      multiply(left, right, of_group);
      left.data += convolution_.weight[1] * images_.stride(1);
      right.data += right.width;
      of_group.data += right.width;
    }
  }

 private:
  bool is_by_channel() const {
    return convolution_.groups == convolution_.weight[0] && convolution_.weight[1] == 1 &&
           convolution_.groups > 1;
  }

  const Convolution& convolution_;
  RightOperand responses_;
  at::Tensor images_;
  at::Tensor given_responses_;
  // Those of an image, for which the offsets are.
  Shape strides_;
  std::vector<std::int64_t> patch_;
  std::vector<std::int64_t> places_;
};

// [count, patch..., out channels]
at::Tensor room_for_gradients(const Convolution& convolution, std::int64_t count) {
  Shape shape = with_examples(count, at::IntArrayRef(convolution.weight).slice(1));
  shape.push_back(convolution.weight[0]);
  return at::empty(shape, at::kFloat);
}

// Writes the gradient of each example in [begin, end) to its row of `gradients`, or to the only row
// that there is, and then calls use(example, gradient).
template <typename Use>
void for_each_gradient(const ConvolvedBatch& batch, std::int64_t begin, std::int64_t end,
                       const at::Tensor& gradients, const Use& use) {
  const Runs& runs = batch.runs;
  const std::int64_t size = batch.convolution.size();
  const std::int64_t images_at_once =
      kValuesPaddedAtOnce / c10::multiply_integers(batch.images.sizes().slice(1)) + 1;
  GradientWriter writer(batch.convolution);
  std::int64_t first_loaded = 0;
  std::int64_t end_of_loaded = 0;
  for (std::int64_t example = begin; example < end; ++example) {
    float* const gradient = values_at(gradients, gradients.size(0) == 1 ? 0 : example);
    if (runs.length(example) == 0) {
      std::fill_n(gradient, size, 0.0F);
    }
    for (std::int64_t image = runs.start(example); image < runs.start(example + 1); ++image) {
      if (image >= end_of_loaded) {
        first_loaded = image;
        end_of_loaded = std::min(image + images_at_once, runs.start(end));
        writer.load(batch.images.slice(0, first_loaded, end_of_loaded),
                    batch.responses.slice(0, first_loaded, end_of_loaded));
      }
      writer.write(image - first_loaded,
                   {gradient, batch.convolution.weight[0], /*add=*/image > runs.start(example)});
    }
    use(example, FloatRows{gradient, 1, size, size});
  }
}

// Keeps the gradients in `kept`, if that is defined.
at::Tensor squared_norms(const ConvolvedBatch& batch, const at::Tensor& kept) {
  const at::Tensor squares = at::empty({batch.runs.examples()}, at::kDouble);
  for_runs_in_parallel(batch.runs, [&](std::int64_t begin, std::int64_t end) {
    for_each_gradient(batch, begin, end,
                      kept.defined() ? kept : room_for_gradients(batch.convolution, 1),
                      [&](std::int64_t example, const FloatRows& gradient) {
                        write_squared_norms(gradient, values_at<double>(squares, example));
                      });
  });
  return squares;
}

}  // namespace

// Each cost is what comes on top of one product, in multiplications.
ConvolutionMethod choose_method(const ConvolvedBatch& batch, bool spares_memory) {
  const Convolution& convolution = batch.convolution;
  const std::int64_t lanes = floats_in_vector();
  const auto values = static_cast<double>(convolution.size() * batch.runs.examples());
  const std::int64_t channels = convolution.weight[0] / convolution.groups;
  const std::int64_t padded = (channels + lanes - 1) / lanes * lanes;
  const double filled = static_cast<double>(channels) / static_cast<double>(padded);
  const double product = static_cast<double>(convolution.size()) *
                         static_cast<double>(batch.runs.rows() * convolution.place_count());
  const double keeping = values * static_cast<double>(lanes) * kCostOfKeptValue *
                             (values < kMostValuesReused ? 1 : 3) +
                         (spares_memory ? product / 4 : 0);
  const double recomputing = convolution.size() > kLargestCachedGradient
                                 ? HUGE_VAL
                                 : kCostOfMultiplication * product / filled;
  if (kCostOfMultiplication * cost_of_convolution_grams(batch) < std::min(keeping, recomputing)) {
    return ConvolutionMethod::grams;
  }
  return recomputing < keeping ? ConvolutionMethod::recompute_gradients
                               : ConvolutionMethod::keep_gradients;
}

ExampleGradients convolution_gradients_by_kernel(const ConvolvedBatch& batch) {
  const at::Tensor gradients = room_for_gradients(batch.convolution, batch.runs.examples());
  return {gradients.movedim(-1, 1), squared_norms(batch, gradients)};
}

at::Tensor squared_norms_of_convolutions(const ConvolvedBatch& batch) {
  return squared_norms(batch, {});
}

void add_recomputed_convolutions(const at::Tensor& target, const ConvolvedBatch& batch,
                                 const Weights& weights) {
  const at::Tensor factors = weights.values().to(at::kFloat);
  // At each thread's first example, so that they are added in a fixed order.
  Tensors sums(batch.runs.examples());
  for_runs_in_parallel(batch.runs, [&](std::int64_t begin, std::int64_t end) {
    sums[begin] = room_for_gradients(batch.convolution, 1).zero_();
    for_each_gradient(batch, begin, end, room_for_gradients(batch.convolution, 1),
                      [&](std::int64_t example, const FloatRows& gradient) {
                        add_weighted_rows(gradient, values_at(factors, example),
                                          values_at(sums[begin]));
                      });
  });
  for (const at::Tensor& sum : sums) {
    if (sum.defined()) {
      target.add_(sum[0].movedim(-1, 0));
    }
  }
}

}  // namespace shoal::clipping
