#pragma once

#include <vector>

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

// The experiment: it compares examples' gradients alone and in a batch of at least two.
class MixingCheck {
 public:
  // `round` counts the experiments so far, and varies the places that are looked at. Differences
  // far below `clip_norm` never lead to a refusal.
  MixingCheck(Trial& trial, at::Tensor indices, std::int64_t round, double clip_norm);

  // In this order.
  Task<> measure_batch();
  Task<Verdict> compare_with_examples();

  // The examples that were compared. Each has a finite gradient.
  const at::Tensor& indices() const { return indices_; }
  // Whether those that were screened also had the same loss alone as in the batch.
  bool losses_agree() const { return losses_agree_; }

 private:
  enum class Finding { same, unexplained, by_size, by_content, grossly_by_content };

  at::Tensor alone(std::int64_t position) const;
  at::IntArrayRef screened() const;
  Task<> keep_finite_examples();
  Task<Verdict> judge();
  Task<bool> picks_its_own_records() const;
  Task<Verdict> look_closer() const;
  Task<Finding> examine(std::int64_t probe) const;
  Task<double> rounding_error(std::int64_t probe) const;
  Task<bool> repeats(Trial::Draws draws) const;

  Trial& trial_;
  at::Tensor indices_;
  std::int64_t round_;
  double negligible_;
  std::vector<std::int64_t> probes_;
  ReplacedDraws draws_;
  // With the gradient of the screened probes.
  Measurement batch_;
  bool losses_agree_ = true;
};

}  // namespace shoal::independence
