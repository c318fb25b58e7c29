#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include <cstdint>

#include "src/compat/full_precision.h"

namespace shoal::clipping {

// The random draws that were replaced, other than dropout's.
struct ReplacedDraws {
  std::int64_t real = 0;
  std::int64_t integer = 0;
};

// While it lives, this thread computes the same for an example whatever the size of its batch:
// dropout keeps everything, other random tensors are constant, and autocast does nothing, even if
// it is turned on later. No module is touched: the mode sits in LibTorch's dispatcher.
class SteadyMode {
 public:
  SteadyMode();

  // On this thread, since the latest mode began.
  static ReplacedDraws replaced_draws();

 private:
  c10::impl::IncludeDispatchKeyGuard included_;
  Float32Products float32_;
};

}  // namespace shoal::clipping
