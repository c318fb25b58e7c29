#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "shoal/world.h"

namespace shoal::detail {

// The rows of `values` where `mask`, which spans its leading dimensions, is true.
at::Tensor real_rows(const at::Tensor& values, const std::optional<at::Tensor>& mask);

// The rows of all ranks, in rank order. Collective. A rank without rows need not know their shape
// or type.
at::Tensor concatenate_ranks(const World& world, const at::Tensor& rows);

}  // namespace shoal::detail
