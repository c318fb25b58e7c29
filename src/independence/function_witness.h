#pragma once

#include <memory>

#include "src/clipping/example_gradients.h"
#include "src/independence/provenance/tracker.h"

namespace shoal::independence {

// Follows each example's gradient through the backward code of custom autograd functions, as
// provenance has followed the records through their forward code.
class FunctionWitness final : public clipping::Witness {
 public:
  // That of the call whose losses come next, which knows what the functions have saved. Or null.
  void follow_with(std::shared_ptr<provenance::Tracker> tracker) { tracker_ = std::move(tracker); }

  void backward(compat::Rewiring& rewiring, const at::Tensor& losses,
                const std::vector<clipping::Guess>& guesses, const model::Slots& slots) override;

 private:
  std::shared_ptr<provenance::Tracker> tracker_;
};

}  // namespace shoal::independence
