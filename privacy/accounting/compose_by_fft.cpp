#include <bit>
#include <complex>
#include <unsupported/Eigen/FFT>

#include "privacy/accounting/composition.h"

// Round-off in a transform is absolute, and would swamp a small delta. So each law is first tilted
// by e^(tilt * loss), which commutes with sums and brings the tail that matters nearer the bulk.
namespace shoal::accounting {
namespace {

using Complex = std::complex<double>;

constexpr double kMostPoints = 1 << 19;
constexpr double kMostWork = 1.2e7;  // in points transformed; a point of a step's law costs several

// Leaves out the recovery from NaN that makes std::complex's product slow.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

void multiply_by_power(std::vector<Complex>& product, const std::vector<Complex>& factor,
                       std::int64_t exponent) {
  constexpr double kNegligible = 1e-60;  // as a squared size
  const double least = std::pow(kNegligible, 1 / static_cast<double>(exponent));
  const int top_bit = std::ilogb(static_cast<double>(exponent));
  for (std::size_t i = 0; i < product.size(); ++i) {
    if (std::norm(factor[i]) < least || std::norm(product[i]) < kNegligible) {
      product[i] = 0;
      continue;
    }
    Complex power = factor[i];
    for (int bit = top_bit - 1; bit >= 0; --bit) {
      power = times(power, power);
      if ((exponent >> bit & 1) != 0) {
        power = times(power, factor[i]);
      }
    }
    product[i] = times(product[i], power);
  }
}

// Where the tilted sum lies, but for a mass of `escape` on each side.
class Window {
 public:
  Window(const Cumulants& sketch, double tilt, double escape)
      : tilt_(tilt), log_escape_(std::log(escape)) {
    const double base = sketch(tilt);
    down_ = sketch.best_tilt([&](double step) { return reach(sketch, base, -step); }).at;
    up_ = sketch.best_tilt([&](double step) { return reach(sketch, base, step); }).at;
  }

  std::pair<double, double> ends(const Cumulants& sum) const {
    const double base = sum(tilt_);
    return {-reach(sum, base, -down_), reach(sum, base, up_)};
  }

 private:
  // Chernoff's bound, which holds for any step.
  double reach(const Cumulants& sum, double base, double step) const {
    return (sum(tilt_ + step) - base - log_escape_) / std::abs(step);
  }

  double tilt_;
  double log_escape_;
  double down_;
  double up_;
};

// The tilted law of a sum, with the loss k * spacing at the index k modulo the length.
struct TiltedSum {
  std::vector<double> masses;
  double log_scale = 0;  // the true mass is the tilted one times e^(log_scale - tilt * loss)
};

TiltedSum convolve(const std::vector<Term>& terms, const std::vector<Law>& laws, double spacing,
                   double tilt, std::size_t length) {
  // Setting a transform up costs more than running it. Long ones hold too much memory to keep.
  thread_local Eigen::FFT<double> kept;
  Eigen::FFT<double> fresh;
  Eigen::FFT<double>& fft = length <= 1 << 16 ? kept : fresh;
  fft.SetFlag(Eigen::FFT<double>::HalfSpectrum);

  TiltedSum sum{std::vector<double>(length)};
  std::vector<Complex> product(length / 2 + 1, 1);
  std::vector<Complex> spectrum(product.size());
  for (std::size_t i = 0; i < terms.size(); ++i) {
    Cumulants one;
    one.add(laws[i], 1);
    const double log_scale = one(tilt);
    std::ranges::fill(sum.masses, 0);
    auto index = static_cast<std::size_t>(std::llround(laws[i].atoms.front().value / spacing));
    for (const auto& [loss, mass] : laws[i].atoms) {
      sum.masses[index++ & (length - 1)] +=
          mass * std::exp(std::min(700., tilt * loss - log_scale));
    }
    fft.fwd(spectrum.data(), sum.masses.data(), static_cast<Eigen::Index>(length));
    multiply_by_power(product, spectrum, terms[i].count);
    sum.log_scale += static_cast<double>(terms[i].count) * log_scale;
  }
  fft.inv(sum.masses.data(), product.data(), static_cast<Eigen::Index>(length));
  return sum;
}

std::vector<double> even_grid(double low, double high, double spacing) {
  const auto first = static_cast<std::int64_t>(std::floor(low / spacing));
  const auto last = std::max(first + 1, static_cast<std::int64_t>(std::ceil(high / spacing)));
  std::vector<double> edges;
  edges.reserve(static_cast<std::size_t>(last - first + 1));
  for (std::int64_t k = first; k <= last; ++k) {
    edges.push_back(static_cast<double>(k) * spacing);
  }
  return edges;
}

}  // namespace

std::optional<Profile> compose_by_fft(const std::vector<Term>& terms, const Cumulants& sketch,
                                      const Aim& aim, double guess) {
  double steps = 0;
  for (const Term& term : terms) {
    steps += static_cast<double>(term.count);
  }
  const double tolerance = 1e-4 / (aim.resolution * aim.resolution);
  const double allowed_blur = 2 * tolerance * aim.leeway(guess) * aim.leeway(guess);
  double wanted = std::sqrt(6 * allowed_blur / steps);
  for (int i = 0; i < 8;
       ++i) {  // The blur grows no faster than the square, so this never overshoots.
    wanted *= std::sqrt(allowed_blur / sketch.blur(wanted));
  }
  wanted = std::min(wanted, aim.leeway(guess) * std::sqrt(12 * tolerance) + 2 * tolerance * guess);
  // An engineering margin, about ten times the error that transforms show.
  const double round_off = (10 * steps + 200) * 0x1p-53;
  const auto chernoff = [&](double tilt) { return (sketch(tilt) - std::log(aim.delta)) / tilt; };
  const double tilt =
      round_off < aim.slack() ? 0 : std::min(sketch.best_tilt(chernoff).at / 2, 0.05 / wanted);
  const double escape = std::max(aim.slack() / 10, 1e-16);
  const Window window(sketch, tilt, escape);

  const auto blurs = [&](double log_scale, double epsilon) {
    return round_off * std::exp(log_scale - tilt * epsilon) > 10 * tolerance * aim.delta;
  };
  if (blurs(0, guess)) {
    return {};
  }

  const auto [bottom, top] = window.ends(sketch);
  double span = top - bottom;
  double furthest = std::max(-bottom, top);
  double work = 0;  // times the spacing
  std::vector<std::pair<double, double>> ranges;
  for (const Term& term : terms) {
    const auto [low, high] = ranges.emplace_back(term.loss.lowest(Aim::kLowSlack / steps),
                                                 term.loss.highest(aim.slack() / steps));
    span = std::max(span, high - low);
    furthest = std::max({furthest, -low, high});
    work += top - bottom + (high - low) * (3 + 2 * static_cast<double>(term.loss.pairs.size()));
  }
  const double most_points = aim.resolution * aim.resolution * kMostPoints;
  const double most_work = aim.resolution * aim.resolution * aim.effort * kMostWork;
  const double spacing = std::max({wanted, span / most_points, work / most_work});
  // With many terms or large losses, a coarser grid here still beats what squaring could afford.
  const double tolerable = std::min(64.0, 4 * static_cast<double>(terms.size()) + guess / 200);
  if (!(sketch.blur(spacing) <= tolerable * sketch.blur(wanted) && furthest / spacing < 1e12)) {
    return {};
  }

  std::vector<Law> laws;
  Cumulants exact;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    const auto [low, high] = ranges[i];
    laws.push_back(terms[i].loss.on_grid(even_grid(low, high, spacing)));
    exact.add(laws.back(), terms[i].count);
  }
  const auto [low, high] = window.ends(exact);
  if (!((high - low) / spacing < 2 * most_points)) {
    return {};
  }
  const auto first = static_cast<std::int64_t>(std::floor(low / spacing));
  const auto last = static_cast<std::int64_t>(std::ceil(high / spacing));
  const std::size_t length = std::bit_ceil(static_cast<std::size_t>(last - first + 8));
  const TiltedSum sum = convolve(terms, laws, spacing, tilt, length);

  const auto untilt = [&](double loss) { return std::exp(sum.log_scale - tilt * loss); };
  Law law{.lost = exact.lost()};
  for (std::int64_t k = std::max(first, std::min<std::int64_t>(0, last)); k <= last; ++k) {
    const double loss = static_cast<double>(k) * spacing;
    if (const double factor = untilt(loss); factor * round_off < 1) {
      law.atoms.push_back({loss, factor * sum.masses[static_cast<std::size_t>(k) & (length - 1)]});
    }
  }
  Profile profile = profile_of(law);
  for (auto& [epsilon, delta] : profile.points) {
    delta += (round_off + escape) * untilt(epsilon);
  }
  const double epsilon = profile.epsilon(aim.delta);

  const bool outside = first > 0 && epsilon <= static_cast<double>(first) * spacing;
  if (std::isinf(epsilon) || blurs(sum.log_scale, epsilon) || outside) {
    return {};
  }
  return profile;
}

}  // namespace shoal::accounting
