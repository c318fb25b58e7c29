#pragma once

#include <memory>
#include <optional>

#include "src/clipping/backends/backend.h"

namespace shoal::clipping {

// For work on which no bound rests. Its products are in float32, as the device does those.
const Backend& plain_backend(at::Device device);

// Chooses the back end for each batch, as the user's settings may change between them.
class BackendChoice {
 public:
  std::unique_ptr<const Backend> for_device(at::Device device);

 private:
  // The device on which the products were last tried, and whether TF32 was allowed then.
  std::optional<std::pair<at::Device, bool>> tried_;
  Products products_;
};

}  // namespace shoal::clipping
