#include <ATen/ATen.h>

#include "src/clipping/graph/operation.h"
#include "src/clipping/terms/gram.h"
#include "src/clipping/terms/patches.h"

namespace shoal::clipping {
namespace {

// Patches are unfolded for as many examples at a time as keep them under this many values.
constexpr std::int64_t kCpuPatchValues = std::int64_t{1} << 20;
constexpr std::int64_t kDevicePatchValues = std::int64_t{1} << 26;

class ConvolutionTerm final : public Term {
 public:
  ConvolutionTerm(at::Tensor images, at::Tensor responses, Convolution convolution)
      : images_(std::move(images)),
        responses_(std::move(responses)),
        convolution_(std::move(convolution)) {}

  Shape shape() const override { return convolution_.weight; }

  at::Tensor dense(std::int64_t first, std::int64_t count, at::ScalarType type) const override {
    const at::Tensor gradients = at::empty({count, size()}, images_.options().dtype(type));
    in_chunks(first, count, type,
              [&](auto start, auto length, const auto& patches, auto responses) {
                const at::Tensor of_images =
                    patches.weight_gradients(responses).view({length, -1, size()});
                gradients.narrow(0, start - first, length)
                    .copy_(of_images.size(1) == 1 ? of_images.squeeze(1) : of_images.sum(1));
              });
    return gradients.unflatten(1, convolution_.weight);
  }

  SquaredNorms squared_norms() const override {
    Tensors values;
    Tensors errors;
    const auto type = wide_type(images_);
    in_chunks(0, examples(), type, [&](auto, auto, const auto& patches, auto responses) {
      const SquaredNorms norms = sum_of_products(
          images_.size(1) == 1 ? patches.grams() : gram_matrices(as_tokens(patches.unfolded())),
          gram_matrices(as_tokens(responses)), type);
      values.push_back(norms.value);
      errors.push_back(norms.error);
    });
    return {at::cat(values), at::cat(errors)};
  }

  void add_weighted(const at::Tensor& target, const at::Tensor& weights) const override {
    const auto type = target.scalar_type();
    const at::Tensor scaled = responses_.to(type) * per_example(weights, responses_);
    if (target.is_cpu() && covers_images()) {
      const Shape no_padding(convolution_.stride.size(), 0);
      target.add_(std::get<1>(at::convolution_backward(
          scaled.flatten(0, 1), images_.to(type).flatten(0, 1), target, std::nullopt,
          convolution_.stride, convolution_.padding, convolution_.dilation, /*transposed=*/false,
          no_padding, /*groups=*/1, {false, true, false})));
      return;
    }
    // cuDNN may choose Winograd or FFT algorithms, whose error the norms do not allow for.
    in_chunks(0, examples(), type, [&](auto start, auto length, const auto& patches, auto) {
      const at::Tensor responses = scaled.narrow(0, start, length).flatten(0, 1).flatten(2);
      target.add_(at::tensordot(responses, patches.unfolded(), {0, 2}, {0, 2}).view(shape()));
    });
  }

  void erase(const at::Tensor& examples) override {
    images_ = images_.index_fill(0, examples, 0);
    responses_ = responses_.index_fill(0, examples, 0);
  }

  bool prefers_dense() const override {
    const std::int64_t width = convolution_.weight[0] + size() / convolution_.weight[0];
    return convolution_.groups != 1 || dense_is_cheaper(size(), tokens() * width);
  }

 private:
  std::int64_t examples() const { return images_.size(0); }
  std::int64_t size() const { return c10::multiply_integers(convolution_.weight); }
  std::int64_t tokens() const { return responses_.numel() / examples() / responses_.size(2); }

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

  // From [examples * images, width, places] to [examples, images * places, width].
  at::Tensor as_tokens(const at::Tensor& columns) const {
    return columns.mT().reshape({-1, tokens(), columns.size(1)});
  }

  // Calls visit(first example, examples, their patches, their responses as matrices).
  template <typename Visit>
  void in_chunks(std::int64_t first, std::int64_t count, at::ScalarType type, Visit visit) const {
    const std::int64_t values = tokens() * convolution_.groups * size() / convolution_.weight[0];
    const std::int64_t chunk = std::max<std::int64_t>(
        (images_.is_cpu() ? kCpuPatchValues : kDevicePatchValues) / values, 1);
    for (std::int64_t start = first; start < first + count; start += chunk) {
      const std::int64_t length = std::min(chunk, first + count - start);
      const auto part = [&](const at::Tensor& tensor) {
        return tensor.narrow(0, start, length).flatten(0, 1).to(type);
      };
      visit(start, length, Patches(convolution_, part(images_), responses_.sizes().slice(3)),
            part(responses_).flatten(2));
    }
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
