#pragma once

// LibTorch's backward nodes, with what each has saved. Large: include it from sources only.

#include <torch/csrc/autograd/functions/tensor.h>
#include <torch/csrc/autograd/generated/Functions.h>

namespace shoal::clipping {

namespace ops = torch::autograd::generated;

}  // namespace shoal::clipping
