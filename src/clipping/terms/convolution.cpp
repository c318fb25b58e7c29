#include "src/clipping/terms/convolution.h"

#include <ATen/ATen.h>

#include <limits>
#include <ranges>

#include "src/clipping/backends/cpu/tensors.h"
#include "src/clipping/graph/operation.h"
#include "src/clipping/graph/view.h"
#include "src/clipping/terms/gather.h"
#include "src/clipping/terms/gram.h"

namespace shoal::clipping {
namespace {

// Patches are unfolded for as many examples at a time as keep them under this many values.
constexpr std::int64_t kCpuPatchValues = std::int64_t{1} << 17;
constexpr std::int64_t kDevicePatchValues = std::int64_t{1} << 26;
// An addition outside a matrix product takes as long as this many multiplications inside one.
constexpr std::int64_t kCostOfAddition = 16;

// In multiplications. Past this, BLAS is the faster.
constexpr std::int64_t kLargestSmallProduct = std::int64_t{1} << 20;

// bmm into a contiguous `target`, for a `right` with contiguous rows.
void small_products(const at::Tensor& left, const at::Tensor& right, const at::Tensor& target) {
  TORCH_INTERNAL_ASSERT(right.stride(2) == 1);
  for (std::int64_t i = 0; i < left.size(0); ++i) {
    write_small_product(rows_of(left, i), left.stride(2), rows_of(right, i), floats_of(target, i));
  }
}

class ConvolutionTerm final : public Term {
 public:
  ConvolutionTerm(at::Tensor images, at::Tensor responses, Convolution convolution)
      : images_(std::move(images)),
        responses_(std::move(responses)),
        convolution_(std::move(convolution)) {}

  Shape shape() const override { return convolution_.weight; }

  at::Tensor dense(std::int64_t first, std::int64_t count, at::ScalarType type) const override {
    const std::int64_t groups = convolution_.groups;
    const at::Tensor gradients = at::empty({count, size()}, images_.options().dtype(type));
    const bool small = type == at::kFloat && suits_small_products();
    const auto by_group = [&](const at::Tensor& matrices) {
      return matrices.reshape({matrices.size(0) * groups, -1, matrices.size(2)});
    };
    in_chunks(count, [&](std::int64_t start, std::int64_t length) {
      const at::Tensor left = by_group(responses(first + start, length, type));
      const at::Tensor right = by_group(patches(first + start, length, type, small)).mT();
      at::Tensor target = gradients.narrow(0, start, length);
      if (small) {
        small_products(left, right, target);
      } else if (images_.size(1) == 1) {
        target = target.view({left.size(0), left.size(1), -1});
        at::bmm_out(target, left, right);
      } else {
        at::sum_out(target, at::bmm(left, right).view({length, -1, size()}), 1);
      }
    });
    return gradients.unflatten(1, convolution_.weight);
  }

  SquaredNorms squared_norms() const override {
    const auto type = wide_type(images_);
    const at::Tensor found = at::empty({2, examples()}, images_.options().dtype(at::kDouble));
    const bool from_pixels = cost_from_pixels() < cost_from_patches();
    in_chunks(examples(), [&](std::int64_t start, std::int64_t length) {
      const SquaredNorms norms =
          sum_of_products(from_pixels ? patch_grams_from_pixels(padded(start, length, type))
                                      : grams_of_columns(patches(start, length, type)),
                          grams_of_columns(responses(start, length, type)), type);
      found.narrow(1, start, length).copy_(at::stack({norms.value, norms.error}));
    });
    return {found[0], found[1]};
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
    for (std::int64_t start = 0; start < examples(); start += chunk()) {
      const std::int64_t length = std::min(chunk(), examples() - start);
      target.add_(at::tensordot(scaled.narrow(0, start, length).flatten(0, 1).flatten(2),
                                patches(start, length, type), {0, 2}, {0, 2})
                      .view(shape()));
    }
  }

  void erase(const at::Tensor& examples) override {
    images_ = images_.index_fill(0, examples, 0);
    responses_ = responses_.index_fill(0, examples, 0);
  }

  bool prefers_dense() const override {
    // Gram matrices come on top of the product that the sum needs, while gradients replace it. So
    // they must cost under half of it, or, where the gradients would take much memory, under all.
    const std::int64_t factors = (images_.numel() + responses_.numel()) / examples();
    const bool bulky = size() > std::max(2 * factors, kCpuPatchValues / 2);
    const std::int64_t cost = std::min(cost_from_pixels(), cost_from_patches());
    return convolution_.groups != 1 || cost * (bulky ? 1 : 2) >= size() * tokens();
  }

 private:
  std::int64_t examples() const { return images_.size(0); }
  std::int64_t size() const { return c10::multiply_integers(convolution_.weight); }
  std::int64_t tokens() const { return responses_.numel() / examples() / responses_.size(2); }

  bool suits_small_products() const {
    return images_.is_cpu() && images_.size(1) == 1 && convolution_.groups == 1 &&
           size() / convolution_.weight[0] >= kLeastProductWidth &&
           size() * tokens() <= kLargestSmallProduct && kernels_beat_blas();
  }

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

  // [images, in channels * kernel, places]: what the weight multiplies, for these examples.
  at::Tensor patches(std::int64_t first, std::int64_t count, at::ScalarType type,
                     bool by_columns = false) const {
    const at::Tensor images = padded(first, count, type);
    View view{Shape(images.sizes().slice(0, 2)), Shape(images.strides().slice(0, 2))};
    append_kernel(view, images.strides().slice(2));
    append_places(view, images.strides().slice(2));
    return gather_matrices(images.as_strided(view.sizes, view.strides), images.dim() - 1,
                           by_columns);
  }

  // [examples, tokens, tokens], from [images, width, places].
  at::Tensor grams_of_columns(const at::Tensor& columns) const {
    return gram_matrices(columns.mT().reshape({-1, tokens(), columns.size(1)}));
  }

  // The inner product of two patches is a sum of inner products of their pixels. Neighbouring
  // patches share those, so they are computed once.
  at::Tensor patch_grams_from_pixels(const at::Tensor& images) const {
    const at::Tensor pixel_grams = gram_matrices(gather_matrices(images, 1).mT().contiguous());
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
    return sums.view({-1, tokens(), tokens()});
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

  // How many examples have their patches in memory at once.
  std::int64_t chunk() const {
    const std::int64_t values = tokens() * convolution_.groups * size() / convolution_.weight[0];
    const std::int64_t room = images_.is_cpu() ? kCpuPatchValues : kDevicePatchValues;
    return std::max<std::int64_t>(room / values, 1);
  }

  // Calls visit(start, length) for parts of [0, count). On the CPU each thread takes parts of its
  // own, so that their patches stay in its cache.
  template <typename Visit>
  void in_chunks(std::int64_t count, const Visit& visit) const {
    const std::int64_t length = chunk();
    const auto visit_range = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t start = begin; start < end; start += length) {
        visit(start, std::min(length, end - start));
      }
    };
    if (images_.is_cpu() && count >= at::get_num_threads()) {
      compat::in_parallel(count, length, visit_range);
    } else {
      visit_range(0, count);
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
