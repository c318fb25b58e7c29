#pragma once

#include <ATen/Context.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <vector>

namespace shoal::compat {

// Makes the CPU's float32 products use float32, whatever the user allows for the model. A GPU has
// no switch that all of its libraries heed, so see clipping::Products for that.
class Float32Products {
 public:
  Float32Products() {
    // oneDNN has no switch for one thread, so its setting is changed only where it matters.
    for (const auto operation : {at::Float32Op::MATMUL, at::Float32Op::CONV}) {
      const auto precision = at::globalContext().float32Precision(kBackend, operation);
      if (precision == at::Float32Precision::TF32 || precision == at::Float32Precision::BF16) {
        earlier_.emplace_back(operation, precision);
        at::globalContext().setFloat32Precision(kBackend, operation, at::Float32Precision::IEEE);
      }
    }
  }
  Float32Products(const Float32Products&) = delete;
  Float32Products& operator=(const Float32Products&) = delete;
  ~Float32Products() {
    for (const auto& [operation, precision] : earlier_) {
      at::globalContext().setFloat32Precision(kBackend, operation, precision);
    }
  }

 private:
  static constexpr auto kBackend = at::Float32Backend::MKLDNN;

  std::vector<std::pair<at::Float32Op, at::Float32Precision>> earlier_;
};

// For shoal's own arithmetic, where autocast would let a contribution exceed its bound.
class FullPrecision {
  Float32Products float32_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
  c10::NoGradGuard no_grad_;
};

}  // namespace shoal::compat
