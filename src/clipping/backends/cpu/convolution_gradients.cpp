#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/clipping/backends/cpu/convolutions.h"
#include "src/clipping/backends/cpu/float_products.h"

namespace shoal::clipping {
namespace {

// Images are padded this many values at a time, which stay in the cache.
constexpr std::int64_t kValuesPaddedAtOnce = std::int64_t{1} << 15;
constexpr std::int64_t kMostValuesFetched = 4096;
// A thread's cache holds such a gradient and its sum, beside the operands.
constexpr std::int64_t kLargestCachedGradient = std::int64_t{1} << 18;
// A value's way to memory and back takes as long as this many multiplications of vectors.
constexpr double kCostOfKeptValue = 6;
// The same for its way through the cache into a sum, and for reading an operand that has left it.
constexpr double kCostOfCachedValue = 1;
constexpr double kCostOfLateOperand = 2;
// The allocator maps more values than this anew in each step, which takes three times as long.
constexpr double kMostValuesReused = 1 << 23;
// For the Gram matrices, with the copies of their operands.
constexpr double kCostOfMultiplication = 1.5;

at::Tensor some_images(const at::Tensor& images, std::int64_t first, std::int64_t count) {
  return light_view(images, with_examples(count, images.sizes().slice(1)), images.strides(),
                    first * images.stride(0));
}

// So that an image arrives in the cache while the one before it is multiplied. The processor itself
// fetches what follows the start of a large one.
void fetch_ahead(const at::Tensor& images, std::int64_t image) {
  if (image < images.size(0)) {
    const float* const values = values_at(images, image);
    const std::int64_t count = std::min(images.stride(0), kMostValuesFetched);
    for (std::int64_t i = 0; i < count; i += kWidestVector) {
      __builtin_prefetch(values + i, /*rw=*/0, /*locality=*/2);
    }
  }
}

// One thread's work, on examples in rising order that all come before `end`. A gradient is written
// as [patch, out channels], so that vectors run along the channels, and the patches need no copy.
class GradientWriter {
 public:
  GradientWriter(const ConvolvedBatch& batch, std::int64_t end)
      : batch_(batch),
        convolution_(batch.convolution),
        end_of_images_(batch.runs.start(end)),
        copied_responses_(
            convolution_.place_count(),
            convolution_.weight[0] + kWidestVector * (convolution_.groups > 1 ? 1 : 0)) {}

  FloatRows write(std::int64_t example, float* gradient) {
    const Runs& runs = batch_.runs;
    const std::int64_t size = convolution_.size();
    if (runs.length(example) == 0) {
      std::fill_n(gradient, size, 0.0F);
    }
    for (std::int64_t image = runs.start(example); image < runs.start(example + 1); ++image) {
      if (image >= end_of_loaded_) {
        load_from(image);
      }
      multiply_image(image - first_loaded_,
                     {gradient, convolution_.weight[0], /*add=*/image > runs.start(example)});
    }
    return {gradient, 1, size, size};
  }

 private:
  bool is_by_channel() const {
    return convolution_.groups == convolution_.weight[0] && convolution_.weight[1] == 1 &&
           convolution_.groups > 1;
  }

  void load_from(std::int64_t first) {
    const std::int64_t at_once =
        kValuesPaddedAtOnce / c10::multiply_integers(batch_.images.sizes().slice(1)) + 1;
    first_loaded_ = first;
    end_of_loaded_ = std::min(first + at_once, end_of_images_);
    const std::int64_t count = end_of_loaded_ - first;
    const at::Tensor images = some_images(batch_.images, first, count);
    responses_ = light_reshape(some_images(batch_.responses, first, count).to(at::kFloat),
                               {count, convolution_.weight[0], convolution_.place_count()});
    if (inside_padding_.defined()) {
      some_images(inside_padding_, 0, count).copy_(images);
      return;
    }
    images_ = convolution_.padded(images.to(at::kFloat));
    if (is_by_channel()) {
      // With whole vectors of channels.
      Shape shape(images_.movedim(1, -1).sizes());
      shape.back() = copied_responses_.stride();
      images_ =
          at::zeros(shape, at::kFloat).narrow(-1, 0, images.size(1)).movedim(-1, 1).copy_(images_);
    }
    const at::IntArrayRef pixels = images_.strides().slice(2);
    if (!images_.is_alias_of(images)) {
      const std::int64_t corner = std::inner_product(pixels.begin(), pixels.end(),
                                                     convolution_.padding.begin(), std::int64_t{0});
      inside_padding_ = light_view(images_, images.sizes(), images_.strides(), corner);
    }
    if (patch_.empty()) {
      patch_ = offsets_of(
          View{{convolution_.weight[1]}, {images_.stride(1)}}.by(convolution_.kernel_in(pixels)));
      places_ = offsets_of(convolution_.places_in(pixels));
    }
  }

  FloatRows responses_of(std::int64_t image) const {
    const FloatRows given{values_at(responses_, image), std::ssize(places_), convolution_.weight[0],
                          responses_.stride(2)};
    const std::int64_t read_at_once = given.width / (is_by_channel() ? 1 : convolution_.groups);
    if (responses_.stride(1) == 1 && read_at_once % kWidestVector == 0 &&
        given.stride <= copied_responses_.stride()) {
      return given;
    }
    copy_matrix(given, responses_.stride(1), copied_responses_.data(), copied_responses_.stride());
    return {copied_responses_.data(), given.count, given.width, copied_responses_.stride()};
  }

  void multiply_image(std::int64_t image, Result gradient) const {
    FloatRows right = responses_of(image);
    Gathered left{values_at(images_, image), patch_, places_};
    fetch_ahead(responses_, image + 1);
    if (!inside_padding_.defined()) {
      fetch_ahead(images_, image + 1);
    }
    if (is_by_channel()) {
      multiply_by_channel(left, right, gradient);
      return;
    }
    right.width /= convolution_.groups;
    for (std::int64_t group = 0; group < convolution_.groups; ++group) {
      multiply(left, right, gradient);
      left.data += convolution_.weight[1] * images_.stride(1);
      right.data += right.width;
      gradient.data += right.width;
    }
  }

  const ConvolvedBatch& batch_;
  const Convolution& convolution_;
  std::int64_t end_of_images_;
  RightOperand copied_responses_;
  // Of the images from first_loaded_ on, padded and in float32.
  std::int64_t first_loaded_ = 0;
  std::int64_t end_of_loaded_ = 0;
  at::Tensor images_;
  at::Tensor responses_;
  // Where images_ is a copy, the part of it that the next images overwrite.
  at::Tensor inside_padding_;
  std::vector<std::int64_t> patch_;
  std::vector<std::int64_t> places_;
};

// [count, patch..., out channels]
at::Tensor room_for_gradients(const Convolution& convolution, std::int64_t count) {
  Shape shape = with_examples(count, at::IntArrayRef(convolution.weight).slice(1));
  shape.push_back(convolution.weight[0]);
  return at::empty(shape, at::kFloat);
}

// The weighted sums over some of the examples, each as a row of room_for_gradients().
Tensors sums_over(const std::vector<ConvolvedBatch>& batches, std::int64_t begin, std::int64_t end,
                  WeighExample weigh) {
  std::vector<GradientWriter> writers;
  writers.reserve(batches.size());
  Tensors rooms;
  Tensors sums;
  for (const ConvolvedBatch& batch : batches) {
    writers.emplace_back(batch, end);
    rooms.push_back(room_for_gradients(batch.convolution, 1));
    sums.push_back(at::zeros_like(rooms.back()));
  }
  std::vector<FloatRows> gradients(batches.size());
  std::vector<double> squares(batches.size());
  std::vector<float> weights(batches.size());
  for (std::int64_t example = begin; example < end; ++example) {
    for (std::size_t i = 0; i < batches.size(); ++i) {
      gradients[i] = writers[i].write(example, values_at(rooms[i]));
      write_squared_norms(gradients[i], &squares[i]);
    }
    weigh(example, squares, weights);
    for (std::size_t i = 0; i < batches.size(); ++i) {
      add_weighted_rows(gradients[i], &weights[i], values_at(sums[i]));
    }
  }
  return sums;
}

}  // namespace

// Each cost is what comes on top of one product, in multiplications.
ConvolutionMethod choose_method(const ConvolvedBatch& batch, bool spares_memory, bool may_wait) {
  const Convolution& convolution = batch.convolution;
  const auto lanes = static_cast<double>(floats_in_vector());
  const auto values = static_cast<double>(convolution.size() * batch.runs.examples());
  const auto operands = static_cast<double>(batch.images.numel() + batch.responses.numel());
  const double product = static_cast<double>(convolution.size()) *
                         static_cast<double>(batch.runs.rows() * convolution.place_count());
  const auto held = [](double count) { return count < kMostValuesReused ? count : 3 * count; };
  const double keeping =
      held(values) * lanes * kCostOfKeptValue + (spares_memory ? product / 4 : 0);
  const double waiting =
      may_wait && convolution.size() <= kLargestCachedGradient
          ? (values * kCostOfCachedValue + held(operands) * kCostOfLateOperand) * lanes
          : HUGE_VAL;
  if (kCostOfMultiplication * cost_of_convolution_grams(batch) < std::min(keeping, waiting)) {
    return ConvolutionMethod::grams;
  }
  return waiting < keeping ? ConvolutionMethod::late_gradients : ConvolutionMethod::keep_gradients;
}

ExampleGradients convolution_gradients_by_kernel(const ConvolvedBatch& batch) {
  const at::Tensor gradients = room_for_gradients(batch.convolution, batch.runs.examples());
  const at::Tensor squares = at::empty({batch.runs.examples()}, at::kDouble);
  for_runs_in_parallel(batch.runs, [&](std::int64_t begin, std::int64_t end) {
    GradientWriter writer(batch, end);
    for (std::int64_t example = begin; example < end; ++example) {
      write_squared_norms(writer.write(example, values_at(gradients, example)),
                          values_at<double>(squares, example));
    }
  });
  return {gradients.movedim(-1, 1), squares};
}

Tensors weighted_convolution_gradients(const std::vector<ConvolvedBatch>& batches,
                                       WeighExample weigh) {
  // At each thread's first example, so that they are added in a fixed order.
  std::vector<Tensors> of_threads(batches[0].runs.examples());
  for_runs_in_parallel(batches[0].runs, [&](std::int64_t begin, std::int64_t end) {
    of_threads[begin] = sums_over(batches, begin, end, weigh);
  });
  Tensors sums = std::exchange(of_threads[0], {});
  for (const Tensors& others : of_threads) {
    for (std::size_t i = 0; i < others.size(); ++i) {
      sums[i].add_(others[i]);
    }
  }
  for (at::Tensor& sum : sums) {
    sum = sum[0].movedim(-1, 0);
  }
  return sums;
}

}  // namespace shoal::clipping
