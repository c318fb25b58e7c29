#pragma once

#include <array>
#include <boost/math/constants/constants.hpp>
#include <boost/multiprecision/cpp_bin_float.hpp>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "privacy/noise/noise.h"
#include "privacy/random/keys.h"
#include "privacy/random/stream.h"

// The noise as docs/randomness.md defines it, from OpenSSL's stream and other people's elementary
// functions. It shares no arithmetic with the product.
namespace shoal::testing {

template <unsigned Digits>
using Wide = boost::multiprecision::number<boost::multiprecision::cpp_bin_float<Digits>,
                                           boost::multiprecision::et_off>;
using Fifty = Wide<50>;

// The words of a pair's two reals, in turns.
using PairBits = std::vector<std::uint32_t>;

inline PairBits bits_of_pair(const Key& key, std::uint64_t step, std::int64_t position,
                             int levels = 1) {
  const std::int64_t lane = position % 512;
  const std::int64_t tile = position / 1024;
  std::array<std::uint32_t, 1024> leading{};
  detail::KeyStream(key, step, tile * 64).fill(leading);
  PairBits bits{leading[lane], leading[lane + 512]};
  for (int level = 0; level < levels; ++level) {
    std::array<std::uint32_t, 16> block{};
    detail::KeyStream(detail::derive_key(key, "further bits", level), step, tile * 1024 + lane)
        .fill(block);
    bits.insert(bits.end(), block.begin(), block.end());
  }
  return bits;
}

// Every other word from `first`, as binary places. The lowest `unused` bits of that one are none.
template <typename Number>
Number uniform_from(std::span<const std::uint32_t> bits, std::size_t first, int unused) {
  using std::ldexp;
  Number tail = 0;
  for (std::size_t i = bits.size() - 2 + first; i > first; i -= 2) {
    tail = ldexp(tail + bits[i], -32);
  }
  return ldexp(tail + (bits[first] >> unused), unused - 32);
}

template <typename Number>
std::array<Number, 2> true_direction(std::span<const std::uint32_t> bits) {
  using std::cos, std::sin;
  const Number angle =
      (uniform_from<Number>(bits, 1, 2) - 0.5) * boost::math::constants::half_pi<Number>();
  const Number x = (bits[1] & 1) != 0 ? -cos(angle) : cos(angle);
  return (bits[1] & 2) != 0 ? std::array<Number, 2>{sin(angle), x}
                            : std::array<Number, 2>{x, sin(angle)};
}

template <typename Number>
std::array<Number, 2> true_normals(std::span<const std::uint32_t> bits) {
  using std::log, std::sqrt;
  const Number radius = sqrt(-2 * log(uniform_from<Number>(bits, 0, 1)));
  const auto [x, y] = true_direction<Number>(bits);
  return {radius * x, radius * y};
}

// Of the slice's value number `index`.
inline Fifty true_noise(const Key& key, const detail::NoiseRequest& request, std::int64_t index) {
  const std::int64_t position = request.offset + index;
  Fifty sum = 0;
  for (std::size_t lag = 0; lag < request.weights.size(); ++lag) {
    sum += request.weights[lag] *
           true_normals<Fifty>(bits_of_pair(key, request.step - lag, position))[position / 512 % 2];
  }
  return sum * request.stddev;
}

inline double true_grid(double stddev) {
  return std::exp2(std::floor(std::log2(stddev / 64)));
}

template <typename Real, typename Number>
Real true_release(const Number& noisy, const detail::NoiseRequest& request) {
  using std::floor;
  const double grid = true_grid(request.stddev);
  return static_cast<Real>(floor(noisy / grid + 0.5) * grid) * static_cast<Real>(request.scale);
}

template <typename Real>
Real true_value(Real value, const Key& key, const detail::NoiseRequest& request,
                std::int64_t index) {
  return true_release<Real>(value + true_noise(key, request, index), request);
}

// The same for a whole slice of ordinary values. It works in long double, and in fifty digits
// wherever that comes within a millionth of a boundary.
template <typename Real>
std::vector<Real> true_values(const std::vector<Real>& values, const Key& key,
                              const detail::NoiseRequest& request) {
  const Key further_key = detail::derive_key(key, "further bits", 0);
  const double grid = true_grid(request.stddev);
  std::vector<Real> result(values.size());
  std::array<std::uint32_t, 1024> leading{};
  std::vector<std::uint32_t> further(std::size_t{512} * 16);
  for (std::int64_t tile = request.offset / 1024; tile * 1024 < request.offset + std::ssize(values);
       ++tile) {
    std::array<long double, 1024> noise{};
    for (std::size_t lag = 0; lag < request.weights.size(); ++lag) {
      detail::KeyStream(key, request.step - lag, tile * 64).fill(leading);
      detail::KeyStream(further_key, request.step - lag, tile * 1024).fill(further);
      for (std::size_t lane = 0; lane < 512; ++lane) {
        const std::uint32_t* next = &further[16 * lane];
        const auto [x, y] = true_normals<long double>(
            std::array{leading[lane], leading[lane + 512], next[0], next[1], next[2], next[3]});
        noise[lane] += request.weights[lag] * x;
        noise[lane + 512] += request.weights[lag] * y;
      }
    }
    for (std::int64_t i = std::max<std::int64_t>(0, tile * 1024 - request.offset);
         i < std::min(std::ssize(values), (tile + 1) * 1024 - request.offset); ++i) {
      const long double noisy = values[i] + request.stddev * noise[(request.offset + i) % 1024];
      const bool is_close = std::abs(noisy / grid - std::floor(noisy / grid) - 0.5) < 1e-6;
      result[i] =
          is_close ? true_value(values[i], key, request, i) : true_release<Real>(noisy, request);
    }
  }
  return result;
}

}  // namespace shoal::testing
