#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "src/compat/full_precision.h"
#include "src/compat/interception.h"

namespace shoal::independence {

// The random draws that were replaced, other than dropout's.
struct ReplacedDraws {
  std::int64_t real = 0;
  std::int64_t integer = 0;
};

// While it lives, this thread computes the same for an example whatever the size of its batch:
// dropout keeps everything, other random tensors are constant, and unless it is kept, autocast does
// nothing, even if it is turned on later. No module is touched: the mode sits in LibTorch's
// dispatcher.
class SteadyMode {
 public:
  struct Settings {
    // Uniform draws lie at this share of their range, or else in its middle.
    std::optional<double> coin;
    bool keeps_autocast = false;
    // If given, the line that made each node of the graph is noted.
    std::function<std::string()> current_line;
  };

  explicit SteadyMode(const Settings& settings);

  // Empty if it is not known.
  std::string line_of(std::uint64_t node_number) const;
  bool met_autocast() const;
  ReplacedDraws replaced_draws() const;

 private:
  class Operators;

  std::shared_ptr<Operators> operators_;
  compat::Interception interception_;
  compat::Float32Products float32_;
  // Not every library heeds it, so a measurement on a device counts as coarse.
  at::NoTF32Guard no_tf32_;
};

}  // namespace shoal::independence
