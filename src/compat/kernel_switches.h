#pragma once

// LibTorch's choices among kernels. They hold for the whole process, so each guard changes only
// what it must, and puts that back.

#include <ATen/Context.h>

namespace shoal::compat {

// cuDNN takes about a second to plan attention for each new shape.
class AttentionWithoutPlans {
 public:
  AttentionWithoutPlans()
      : changed_(context().userEnabledCuDNNSDP() &&
                 (context().userEnabledFlashSDP() || context().userEnabledMemEfficientSDP())) {
    if (changed_) {
      context().setSDPUseCuDNN(false);
    }
  }
  AttentionWithoutPlans(const AttentionWithoutPlans&) = delete;
  AttentionWithoutPlans& operator=(const AttentionWithoutPlans&) = delete;
  ~AttentionWithoutPlans() {
    if (changed_) {
      context().setSDPUseCuDNN(true);
    }
  }

 private:
  static at::Context& context() { return at::globalContext(); }

  bool changed_;
};

// Recurrent layers then run step by step, and not as one operator of cuDNN's or oneDNN's.
class RecurrencesByStep {
 public:
  RecurrencesByStep() {
    at::globalContext().setUserEnabledCuDNN(false);
    at::globalContext().setUserEnabledMkldnn(false);
  }
  RecurrencesByStep(const RecurrencesByStep&) = delete;
  RecurrencesByStep& operator=(const RecurrencesByStep&) = delete;
  ~RecurrencesByStep() {
    at::globalContext().setUserEnabledCuDNN(had_cudnn_);
    at::globalContext().setUserEnabledMkldnn(had_onednn_);
  }

 private:
  bool had_cudnn_ = at::globalContext().userEnabledCuDNN();
  bool had_onednn_ = at::globalContext().userEnabledMkldnn();
};

}  // namespace shoal::compat
