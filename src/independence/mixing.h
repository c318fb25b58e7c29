#pragma once

#include "src/independence/trial.h"

namespace shoal::independence {

enum class Verdict {
  independent,
  mixing,
  ignores_indices,
  // The gradients differ, but chance or rounding may be why.
  inconclusive,
  // This batch has too few examples with a finite gradient to tell.
  postponed,
};

struct MixingResult {
  Verdict verdict;
  // The examples that were compared. Each has a finite gradient.
  at::Tensor indices;
};

// Compares examples' gradients alone and in the batch `indices`, of at least two. `round` counts
// the checks so far, and varies the places that are looked at. Differences far below `clip_norm`
// never lead to a refusal.
Task<MixingResult> check_mixing(Trial& trial, at::Tensor indices, std::int64_t round,
                                double clip_norm);

}  // namespace shoal::independence
