// Every later release must open these files. Never write them again: add those of a new version.

#include <set>

#include "tests/engine/resumable.h"

namespace shoal::testing {

TEST_CASE("a version 1 checkpoint resumes with its ledger, its optimizer and its order") {
  const ScratchDirectory scratch;
  put_bytes(scratch / "ledger", bytes_of(data_file("version1/checkpoint_ledger.jsonl")));
  Resumable run(scratch, plan_with_noise(Shuffle{100, 10}, 20, 2),
                {.clipping = Clipping::adaptive});
  const SavedState extra = run.engine.load(data_file("version1/checkpoint.safetensors"));

  // The run kept in `extra` what it saw after its three steps.
  const Json seen = Json::parse(extra.json);
  CHECK(run.weights().equal(extra.tensors.at(0).second));
  CHECK(run.engine.clip_norm() == seen["clip_norm"]);
  CHECK(run.engine.steps_taken() == 3);
  const auto& state = dynamic_cast<torch::optim::AdamParamState&>(
      *run.adam.state().at(run.model->bias.unsafeGetTensorImpl()));
  CHECK(state.step() == 3);
  CHECK(seen["exp_avg"] == values_of(state.exp_avg()));

  auto batches = seen["batches"].get<std::vector<std::vector<std::int64_t>>>();
  std::ranges::copy(run.take(7), std::back_inserter(batches));
  std::set<std::int64_t> records;
  for (const auto& batch : batches) {
    records.insert(batch.begin(), batch.end());
  }
  CHECK(records.size() == 100);
}

}  // namespace shoal::testing
