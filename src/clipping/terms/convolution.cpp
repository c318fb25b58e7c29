#include "src/clipping/terms/convolution.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <vector>

#include "src/clipping/graph/view.h"

namespace shoal::clipping {
namespace {

// A gradient with more values than this takes much memory, if it also outweighs its factors.
constexpr std::int64_t kBulkyGradient = std::int64_t{1} << 16;
// An addition outside a matrix product takes as long as this many multiplications inside one.
constexpr std::int64_t kCostOfAddition = 16;

class ConvolutionTerm final : public Term {
 public:
  ConvolutionTerm(at::Tensor images, at::Tensor responses, Convolution convolution)
      : images_(std::move(images)),
        responses_(std::move(responses)),
        convolution_(std::move(convolution)) {}

  Shape shape() const override { return convolution_.weight; }

  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override {
    const std::int64_t images = images_.size(1);
    const at::Tensor gradients = at::empty({count, size()}, images_.options().dtype(type));
    backend.in_chunks(count, patch_values(), [&](std::int64_t start, std::int64_t length) {
      const at::Tensor all_groups = responses(first + start, length, type);
      const at::Tensor left =
          all_groups.reshape({all_groups.size(0) * convolution_.groups, -1, all_groups.size(2)});
      at::Tensor target = gradients.narrow(0, start, length);
      const at::Tensor of_images =
          images == 1 ? target : target.new_empty({length, images, size()});
      backend.write_gathered_products(left, patches(first + start, length, type), patch_dims(),
                                      of_images.view({left.size(0), left.size(1), -1}));
      if (images != 1) {
        at::sum_out(target, of_images, 1);
      }
    });
    return gradients.unflatten(1, convolution_.weight);
  }

  TermPtr settle(const Backend& backend) override {
    // cuDNN may choose Winograd or FFT algorithms, whose error the norms do not allow for.
    const bool convolves = backend.traits().convolves && covers_images();
    const auto type = convolves ? wide_type(images_) : backend.products().gradient_type(images_);
    // Gram matrices come on top of the product that the sum needs, while gradients replace it. So
    // they must cost under half of it, or, where the gradients would take much memory, under all.
    const std::int64_t factors = (images_.numel() + responses_.numel()) / examples();
    const bool bulky = size() > std::max(2 * factors, kBulkyGradient);
    const std::int64_t cost =
        convolves ? std::min(cost_from_pixels(), cost_from_patches()) : cost_from_patches();
    if (convolution_.groups != 1 || cost * (bulky ? 1 : 2) >= size() * tokens()) {
      return dense_term(dense(backend, 0, examples(), type));
    }
    return convolves ? nullptr
                     : product_term(by_token(responses(0, examples(), type)),
                                    by_token(unfolded(backend, 0, examples(), type)));
  }

  void add_squared_norms(NormTally& tally) override {
    const Backend& backend = tally.backend();
    const auto type = wide_type(images_);
    const at::Tensor sums = at::empty({3, examples()}, images_.options().dtype(at::kDouble));
    std::vector<double> errors(examples());
    const bool from_pixels = cost_from_pixels() < cost_from_patches();
    const auto grams = [&](const at::Tensor& columns) {
      const at::Tensor rows = by_token(columns);
      return backend.inner_products(rows, rows);
    };
    backend.in_chunks(examples(), patch_values(), [&](std::int64_t start, std::int64_t length) {
      const InnerProducts inputs =
          from_pixels ? patch_grams_from_pixels(backend, padded(start, length, type))
                      : grams(unfolded(backend, start, length, type));
      const InnerProducts outputs = grams(responses(start, length, type));
      sums.narrow(1, start, length).copy_(backend.sums_of_products(inputs.values, outputs.values));
      errors[start] = inputs.error + outputs.error;
    });
    tally.add_sums(sums, std::ranges::max(errors));
  }

  void add_weighted(const Backend& /*backend*/, const at::Tensor& target,
                    const Weights* weights) const override {
    const auto type = target.scalar_type();
    const at::Tensor scaled = responses_.to(type) * per_example(weights->values(), responses_);
    const Shape no_padding(convolution_.stride.size(), 0);
    target.add_(std::get<1>(at::convolution_backward(
        scaled.flatten(0, 1), images_.to(type).flatten(0, 1), target, std::nullopt,
        convolution_.stride, convolution_.padding, convolution_.dilation, /*transposed=*/false,
        no_padding, /*groups=*/1, {false, true, false})));
  }

  void erase(const at::Tensor& examples) override {
    images_ = images_.index_fill(0, examples, 0);
    responses_ = responses_.index_fill(0, examples, 0);
  }

 private:
  std::int64_t examples() const { return images_.size(0); }
  std::int64_t size() const { return c10::multiply_integers(convolution_.weight); }
  std::int64_t tokens() const { return responses_.numel() / examples() / responses_.size(2); }
  // Those of one example.
  std::int64_t patch_values() const {
    return tokens() * convolution_.groups * size() / convolution_.weight[0];
  }
  // The channels, and those of the kernel.
  std::int64_t patch_dims() const { return std::ssize(convolution_.weight) - 1; }

  // False for a transposed convolution with so much output padding that whole patches lie in it.
  bool covers_images() const {
    for (std::int64_t dim = 0; dim < std::ssize(convolution_.stride); ++dim) {
      const std::int64_t span = convolution_.dilation[dim] * (convolution_.weight[dim + 2] - 1) + 1;
      const std::int64_t room = images_.size(dim + 3) + 2 * convolution_.padding[dim] - span;
      if (room / convolution_.stride[dim] + 1 != responses_.size(dim + 3)) {
        return false;
      }
    }
    return true;
  }

  // [images, out channels, places], of these examples.
  at::Tensor responses(std::int64_t first, std::int64_t count, at::ScalarType type) const {
    return responses_.narrow(0, first, count).flatten(0, 1).flatten(2).to(type);
  }

  // [images, in channels, ...], of these examples.
  at::Tensor padded(std::int64_t first, std::int64_t count, at::ScalarType type) const {
    const at::Tensor images = images_.narrow(0, first, count).flatten(0, 1).to(type);
    Shape pad;
    for (const std::int64_t side : std::views::reverse(convolution_.padding)) {
      pad.append(2, side);
    }
    return pad == Shape(pad.size(), 0) ? images : at::constant_pad_nd(images, pad);
  }

  // Adds the dimensions of the kernel, or of the places where it is applied, to a view of images
  // whose pixels have these strides.
  void append_kernel(View& view, at::IntArrayRef strides) const {
    for (std::size_t dim = 0; dim < strides.size(); ++dim) {
      view.sizes.push_back(convolution_.weight[dim + 2]);
      view.strides.push_back(strides[dim] * convolution_.dilation[dim]);
    }
  }
  void append_places(View& view, at::IntArrayRef strides) const {
    for (std::size_t dim = 0; dim < strides.size(); ++dim) {
      view.sizes.push_back(responses_.sizes()[dim + 3]);
      view.strides.push_back(strides[dim] * convolution_.stride[dim]);
    }
  }

  // [images, in channels, *kernel, *places]: a view of what the weight multiplies.
  at::Tensor patches(std::int64_t first, std::int64_t count, at::ScalarType type) const {
    const at::Tensor images = padded(first, count, type);
    View view{Shape(images.sizes().slice(0, 2)), Shape(images.strides().slice(0, 2))};
    append_kernel(view, images.strides().slice(2));
    append_places(view, images.strides().slice(2));
    return images.as_strided(view.sizes, view.strides);
  }

  // [images, in channels * kernel, places]
  at::Tensor unfolded(const Backend& backend, std::int64_t first, std::int64_t count,
                      at::ScalarType type) const {
    return backend.gather_matrices(patches(first, count, type), patch_dims());
  }

  // [examples, tokens, width], from [images, width, places].
  at::Tensor by_token(const at::Tensor& columns) const {
    return columns.mT().reshape({-1, tokens(), columns.size(1)});
  }

  // The inner product of two patches is a sum of inner products of their pixels. Neighbouring
  // patches share those, so they are computed once.
  InnerProducts patch_grams_from_pixels(const Backend& backend, const at::Tensor& images) const {
    const at::Tensor pixels = backend.gather_matrices(images, 1).mT().contiguous();
    const auto [pixel_grams, error] = backend.inner_products(pixels, pixels);
    const Shape across = View::whole(images.sizes().slice(2)).strides;
    Shape down = across;
    for (std::int64_t& stride : down) {
      stride *= pixel_grams.size(2);
    }
    View view{{images.size(0)}, {pixel_grams.stride(0)}};
    append_places(view, down);
    append_places(view, across);
    View kernel;
    append_kernel(kernel, across);
    const at::Tensor shifts =
        kernel.of(at::arange(pixel_grams.size(2), at::kLong)).flatten().contiguous();
    const at::Tensor sums = at::zeros(view.sizes, pixel_grams.options());
    for (std::int64_t i = 0; i < shifts.numel(); ++i) {
      view.offset = shifts.accessor<std::int64_t, 1>()[i] * (pixel_grams.size(2) + 1);
      sums.add_(view.of(pixel_grams));
    }
    return {sums.view({-1, tokens(), tokens()}), error};
  }

  // The cost of one example's Gram matrices, in multiplications.
  std::int64_t cost_from_patches() const {
    return tokens() * tokens() * (convolution_.weight[0] + size() / convolution_.weight[0]);
  }
  std::int64_t cost_from_pixels() const {
    if (images_.size(1) != 1) {
      return std::numeric_limits<std::int64_t>::max();
    }
    std::int64_t pixels = 1;
    for (std::int64_t dim = 0; dim < std::ssize(convolution_.padding); ++dim) {
      pixels *= images_.size(dim + 3) + 2 * convolution_.padding[dim];
    }
    const std::int64_t kernel = size() / convolution_.weight[0] / convolution_.weight[1];
    return pixels * pixels * convolution_.weight[1] +
           tokens() * tokens() * (convolution_.weight[0] + kernel * kCostOfAddition);
  }

  at::Tensor images_;
  at::Tensor responses_;
  Convolution convolution_;
};

}  // namespace

TermPtr convolution_term(const at::Tensor& images, const at::Tensor& responses,
                         Convolution convolution) {
  return std::make_shared<ConvolutionTerm>(images, responses, std::move(convolution));
}

}  // namespace shoal::clipping
