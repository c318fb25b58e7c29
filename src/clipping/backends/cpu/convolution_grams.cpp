#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "src/clipping/backends/cpu/convolutions.h"
#include "src/clipping/backends/cpu/float_products.h"

namespace shoal::clipping {
namespace {

// An inner product is summed in runs of this many terms, so that its error stays small.
constexpr std::int64_t kGramRun = 64;
// What an example costs apart from its arithmetic, in multiplications of vectors.
constexpr double kCostOfExample = 20'000;

// The inner product of two patches is a sum of inner products of their pixels, which neighbouring
// patches share. So one example's images become columns in either of two ways: one for each pixel,
// with the kernel's offsets as shifts, or one for each patch, with no shift.
struct Columns {
  // For images and responses with these strides.
  Columns(const Convolution& convolution, at::IntArrayRef sizes, at::IntArrayRef strides,
          bool by_pixel) {
    const View channels{{sizes[1]}, {strides[1]}};
    const View all_images{{sizes[0]}, {strides[0]}};
    if (by_pixel) {
      const View grid = View::whole(with_examples(sizes[0], sizes.slice(2)));
      const at::IntArrayRef across = at::IntArrayRef(grid.strides).slice(1);
      rows = channels;
      columns = all_images.by({Shape(sizes.slice(2)), Shape(strides.slice(2))});
      shifts = convolution.kernel_in(across);
      places = View{{sizes[0]}, {grid.strides[0]}}.by(convolution.places_in(across));
    } else {
      rows = channels.by(convolution.kernel_in(strides.slice(2)));
      columns = all_images.by(convolution.places_in(strides.slice(2)));
      places = View::whole({columns.count()});
    }
  }

  // In multiplications, for one example. A tile that meets the diagonal is computed whole.
  double cost(std::int64_t out_channels) const {
    const auto half_square = [](std::int64_t side) {
      return static_cast<double>(side) * static_cast<double>(std::min(side, side / 2 + 32) + 8);
    };
    const double gathered =
        static_cast<double>(rows.count() * columns.count() + out_channels * places.count());
    return half_square(columns.count()) * static_cast<double>(rows.count()) +
           half_square(places.last() + 1) *
               static_cast<double>(out_channels + 2 * shifts.count() + 8) +
           (kCostOfExample + 2 * gathered) * static_cast<double>(floats_in_vector());
  }

  // What each column holds, and where each lies in the padded images.
  View rows;
  View columns;
  // Among the columns.
  View shifts;
  View places;
};

Columns cheapest_columns(const Convolution& convolution, at::IntArrayRef sizes,
                         at::IntArrayRef strides) {
  const Columns pixels(convolution, sizes, strides, /*by_pixel=*/true);
  const Columns patches(convolution, sizes, strides, /*by_pixel=*/false);
  return pixels.cost(convolution.weight[0]) < patches.cost(convolution.weight[0]) ? pixels
                                                                                  : patches;
}

// The lower half of the inner products among some columns.
class ColumnGram {
 public:
  ColumnGram(std::int64_t depth, std::int64_t count)
      : columns_(depth, count),
        gram_(count + 1, count),
        across_(offsets_of(count, 1)),
        down_(offsets_of(depth, columns_.stride())) {}

  const RightOperand& columns() const { return columns_; }
  std::int64_t stride() const { return gram_.stride(); }
  const float* row(std::int64_t number) const { return gram_.data() + number * stride(); }

  void compute() const {
    multiply(
        {columns_.data(), across_, down_}, columns_.rows(std::ssize(down_)),
        {.data = gram_.data(), .stride = stride(), .longest_run = kGramRun, .lower_half = true});
  }

 private:
  RightOperand columns_;
  RightOperand gram_;
  std::vector<std::int64_t> across_;
  std::vector<std::int64_t> down_;
};

// One thread's work on examples whose padded images have one shape.
class GramSummer {
 public:
  GramSummer(const Columns& layout, std::int64_t out_channels)
      : rows_(offsets_of(layout.rows)),
        columns_(offsets_of(layout.columns)),
        shifts_(offsets_of(layout.shifts)),
        places_(offsets_of(layout.places)),
        inputs_(std::ssize(rows_), std::ssize(columns_)),
        outputs_(out_channels, places_.back() + 1),
        patch_products_(1, places_.back() + 1) {
    // Both patches move by a shift.
    for (std::int64_t& shift : shifts_) {
      shift *= inputs_.stride() + 1;
    }
  }

  // `responses` is [images, out channels, places].
  ProductTotals sum(const at::Tensor& images, const at::Tensor& responses) const {
    copy_gathered({values_at(images), rows_, columns_}, inputs_.columns().data(),
                  inputs_.columns().stride());
    spread(responses);
    inputs_.compute();
    outputs_.compute();
    ProductTotals totals;
    for (const std::int64_t place : places_) {
      const float* const inputs = patch_products_.data();
      const float* const outputs = outputs_.row(place);
      write_sum_of_shifts(inputs_.row(place), shifts_, place + 1, patch_products_.data());
      const ProductTotals before = sums_of_products(inputs, outputs, place);
      const double diagonal = double{inputs[place]} * outputs[place];
      totals.sum += 2 * before.sum + diagonal;
      totals.mass += 2 * before.mass + diagonal;
      totals.largest = std::max(totals.largest, 2 * (double{inputs[place]} + outputs[place]));
    }
    return totals;
  }

 private:
  // Columns that are no place stay zero.
  void spread(const at::Tensor& responses) const {
    const std::int64_t count = responses.size(2);
    const std::int64_t step = responses.stride(2);
    for (std::int64_t image = 0; image < responses.size(0); ++image) {
      const std::int64_t* const places = places_.data() + image * count;
      for (std::int64_t channel = 0; channel < responses.size(1); ++channel) {
        const float* const given = values_at(responses, image) + channel * responses.stride(1);
        float* const row = outputs_.columns().data() + channel * outputs_.columns().stride();
        for (std::int64_t place = 0; place < count; ++place) {
          row[places[place]] = given[place * step];
        }
      }
    }
  }

  std::vector<std::int64_t> rows_;
  std::vector<std::int64_t> columns_;
  std::vector<std::int64_t> shifts_;
  std::vector<std::int64_t> places_;
  ColumnGram inputs_;
  ColumnGram outputs_;
  RightOperand patch_products_;
};

// False for a transposed convolution with so much output padding that whole patches lie in it.
bool covers_images(const ConvolvedBatch& batch) {
  const Convolution& convolution = batch.convolution;
  for (std::int64_t dim = 0; dim < std::ssize(convolution.stride); ++dim) {
    const std::int64_t span = convolution.dilation[dim] * (convolution.weight[dim + 2] - 1) + 1;
    const std::int64_t room = batch.images.size(dim + 2) + 2 * convolution.padding[dim] - span;
    if (room / convolution.stride[dim] + 1 != convolution.places[dim]) {
      return false;
    }
  }
  return true;
}

}  // namespace

SumsOfProducts convolution_gram_sums(const ConvolvedBatch& batch) {
  const Convolution& convolution = batch.convolution;
  const at::Tensor sums = at::zeros({3, batch.runs.examples()}, at::kDouble);
  for_runs_in_parallel(batch.runs, [&](std::int64_t begin, std::int64_t end) {
    std::optional<GramSummer> summer;
    Shape geometry;
    for (std::int64_t example = begin; example < end; ++example) {
      if (batch.runs.length(example) == 0) {
        continue;
      }
      const auto own = [&](const at::Tensor& all) {
        return batch.runs.rows_of(all, example, 1).to(at::kFloat);
      };
      const at::Tensor images = convolution.padded(own(batch.images));
      if (const Shape now = with_examples(images.size(0), images.strides()); now != geometry) {
        geometry = now;
        summer.emplace(cheapest_columns(convolution, images.sizes(), images.strides()),
                       convolution.weight[0]);
      }
      write_totals(summer->sum(images, own(batch.responses).flatten(2)), sums, example);
    }
  });
  // The runs, their sums, the shifts and the final products.
  const std::int64_t roundings = std::min(convolution.patch_size(), kGramRun) +
                                 std::min(convolution.weight[0], kGramRun) +
                                 (convolution.patch_size() + convolution.weight[0]) / kGramRun +
                                 convolution.patch_size() / convolution.weight[1] + 20;
  return {sums, static_cast<double>(roundings) * kFloatRounding};
}

void add_weighted_convolutions(const at::Tensor& target, const ConvolvedBatch& batch,
                               const Weights& weights) {
  const Convolution& convolution = batch.convolution;
  const auto type = target.scalar_type();
  const at::Tensor factors = weights.values().index_select(0, batch.runs.owners_on(at::kCPU));
  const at::Tensor scaled = batch.responses.to(type) * per_example(factors, batch.responses);
  const Shape no_padding(convolution.stride.size(), 0);
  target.add_(std::get<1>(at::convolution_backward(
      scaled, batch.images.to(type), target, std::nullopt, convolution.stride, convolution.padding,
      convolution.dilation, /*transposed=*/false, no_padding, /*groups=*/1, {false, true, false})));
}

double cost_of_convolution_grams(const ConvolvedBatch& batch) {
  if (batch.convolution.groups != 1 || !covers_images(batch)) {
    return HUGE_VAL;
  }
  const Convolution& convolution = batch.convolution;
  Shape sizes(batch.images.sizes());
  for (std::size_t dim = 0; dim < convolution.padding.size(); ++dim) {
    sizes[dim + 2] += 2 * convolution.padding[dim];
  }
  double grams = 0;
  double of_last = 0;
  sizes[0] = 0;
  for (std::int64_t example = 0; example < batch.runs.examples(); ++example) {
    if (const std::int64_t length = batch.runs.length(example); length != sizes[0]) {
      sizes[0] = length;
      of_last = length == 0 ? 0
                            : cheapest_columns(convolution, sizes, View::whole(sizes).strides)
                                  .cost(convolution.weight[0]);
    }
    grams += of_last;
  }
  return grams;
}

}  // namespace shoal::clipping
