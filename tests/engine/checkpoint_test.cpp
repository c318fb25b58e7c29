#include <sys/stat.h>

#include <regex>

#include "tests/engine/resumable.h"

namespace shoal::testing {
namespace {

Plan short_plan() {
  return plan_with_noise(Shuffle{100, 10}, 20, 2);
}

}  // namespace

TEST_CASE("tensors of every type and layout come back as they were") {
  const ScratchDirectory scratch;
  const at::Tensor grid = torch::arange(6).view({2, 3});
  NamedTensors tensors{{"transposed", grid.t()},
                       {"empty", torch::empty({0, 3})},
                       {"scalar", torch::tensor(1.5)},
                       {"conjugate", torch::randn(2, torch::kComplexFloat).conj()},
                       {"größe \"/\"", grid.select(1, 1)}};
  for (const auto type : {at::kBool, at::kByte, at::kChar, at::kShort, at::kInt, at::kHalf,
                          at::kBFloat16, at::kDouble, at::kUInt16, at::kFloat8_e5m2}) {
    tensors.emplace_back(c10::toString(type), grid.to(type));
  }
  Resumable run(scratch, short_plan());
  run.engine.save(run.checkpoint, {.extra = {tensors}});
  const NamedTensors loaded = run.engine.load(run.checkpoint).tensors;
  const std::map<std::string, at::Tensor> by_name(loaded.begin(), loaded.end());
  CHECK(by_name.size() == tensors.size());
  for (const auto& [name, tensor] : tensors) {
    CHECK(by_name.at(name).dtype() == tensor.dtype());
    CHECK(by_name.at(name).to(at::kComplexDouble).equal(tensor.to(at::kComplexDouble)));
  }

  const std::string saved = bytes_of(run.checkpoint);
  for (const NamedTensors& bad :
       {NamedTensors{{"a", grid}, {"a", grid}}, NamedTensors{{"a", grid.to_sparse()}},
        NamedTensors{{"a", {}}}, NamedTensors{{"a", grid.to(at::kComplexDouble)}},
        NamedTensors{{"\xff", grid}}}) {
    CHECK_THROWS_AS(run.engine.save(run.checkpoint, {.extra = {bad}}), std::invalid_argument);
  }
  CHECK(bytes_of(run.checkpoint) == saved);
}

TEST_CASE("a checkpoint holds buffers, and frozen weights unless told otherwise") {
  const ScratchDirectory scratch;
  Regression task(100);
  const at::Tensor buffer = task.model->register_buffer("ids", torch::arange(3).expand({2, 3}));
  task.model->weight.requires_grad_(false);
  Engine engine(task.model, nullptr, short_plan(),
                {.clip_norm = 1.0, .ledger = scratch / "ledger"});
  for (const bool trainable_only : {false, true}) {
    const at::Tensor bias = task.model->bias.detach().clone();
    engine.save(scratch / "checkpoint", {.trainable_only = trainable_only});
    task.model->weight.zero_();
    task.model->bias.detach().zero_();
    buffer[0].zero_();
    engine.load(scratch / "checkpoint");
    CHECK(task.model->bias.equal(bias));
    CHECK(buffer.sum().item<int>() == 6);
    CHECK(task.model->weight.any().item<bool>() == !trainable_only);
  }
}

TEST_CASE("neither file holds the key, or anything that depends on the data") {
  std::vector<std::string> metadata;
  for (const double scale : {1.0, 50.0}) {
    const ScratchDirectory scratch;
    Resumable run(scratch, plan_with_noise(Poisson{100, 10}, 20, 2),
                  {.key = seeded_key(static_cast<std::uint64_t>(scale))});
    run.x *= scale;
    run.take(7);
    run.engine.save(run.checkpoint);
    const std::string file = bytes_of(run.checkpoint);
    Json header = Json::parse(file.substr(8, *reinterpret_cast<const std::uint64_t*>(file.data())));
    // Random names and the checksums over them are all that may differ.
    metadata.push_back(
        std::regex_replace(header.dump() + bytes_of(run.ledger), std::regex("[0-9a-f]{16}"), "#"));
  }
  CHECK(metadata[0] == metadata[1]);
}

TEST_CASE("cut, corrupt, empty, foreign and newer checkpoints get clear errors") {
  const ScratchDirectory scratch;
  Resumable run(scratch, short_plan());
  run.take(2);
  run.engine.save(run.checkpoint);
  const std::string whole = bytes_of(run.checkpoint);
  const auto error_with = [&](const std::string& bytes) {
    put_bytes(scratch / "bad", bytes);
    return error_of([&] { run.engine.load(scratch / "bad"); });
  };
  CHECK(mentions(error_with(""), {"FileError", "is empty"}));
  CHECK(mentions(error_with(whole + "x"), {"FileError", "corrupt"}));
  CHECK(mentions(error_with(bytes_of(run.ledger)), {"FileError", "not a shoal checkpoint"}));
  CHECK(mentions(error_with(with_replaced(whole, "shoal_checkpoint", "other_checkpoint")),
                 {"FileError", "not a shoal checkpoint"}));
  CHECK(mentions(error_with(with_replaced(whole, R"(_checkpoint":"1")", R"(_checkpoint":"9")")),
                 {"FileError", "version 9", "newer"}));
  CHECK(mentions(error_of([&] { run.engine.load(scratch / "none"); }), {"FileError", "No such"}));
  CHECK(mentions(error_of([&] { run.engine.load(scratch / "."); }),
                 {"FileError", "run.safetensors"}));
  for (std::size_t at = 1; at < whole.size(); at += 13) {
    CHECK(mentions(error_with(whole.substr(0, at)), {"FileError", "cut off"}));
    std::string changed = whole;
    changed[at] ^= 4;
    CHECK(mentions(error_with(changed), {"FileError"}));
  }
  CHECK(error_with(whole).empty());
}

TEST_CASE("a full disk stops the run before an uncharged step, and spares the last checkpoint") {
  const ScratchDirectory scratch;
  const auto results = run_ranks(2, [&](int) {
    Resumable run(scratch, short_plan());
    run.take(3);
    run.engine.save(run.checkpoint);
    const std::string saved = bytes_of(run.checkpoint);
    run.take(1);
    const at::Tensor weights = run.weights();
    Json seen;
    {
      const FullDisk full(saved.size() - 1);
      seen["save"] = error_of([&] { run.engine.save(run.checkpoint); });
    }
    {
      const FullDisk full(std::filesystem::file_size(run.ledger) + 5);
      seen["step"] = error_of([&] { run.take(1); });
    }
    seen["intact"] = run.weights().equal(weights) && bytes_of(run.checkpoint) == saved;
    run.engine.world().barrier();
    run.take(1);
    return seen;
  });
  for (const Json& seen : results) {
    CHECK(mentions(seen["save"], {"FileError", "cannot write checkpoint"}));
    CHECK(mentions(seen["step"], {"FileError", "cannot write ledger"}));
    CHECK(seen["intact"] == true);
  }
  CHECK(report_ledger(scratch / "ledger").steps == 5);
  CHECK_FALSE(std::filesystem::exists(scratch / ".checkpoint.partial"));
}

TEST_CASE("a save goes through links, keeps permissions, and replaces no ledger") {
  namespace fs = std::filesystem;
  const ScratchDirectory scratch;
  CHECK_THROWS_AS(Resumable(scratch, short_plan(), {.ledger = scratch / "no/ledger"}), FileError);
  Resumable run(scratch, short_plan());
  REQUIRE(mkfifo((scratch / "pipe").c_str(), 0600) == 0);
  for (const fs::path& path : {scratch / "no/checkpoint", scratch / ".", scratch / "pipe",
                               scratch / "ledger/checkpoint", run.ledger, fs::path()}) {
    CHECK(mentions(error_of([&] { run.engine.save(path); }), {"FileError", "cannot write"}));
  }
  run.take(1);

  put_bytes(run.checkpoint, "");
  fs::permissions(run.checkpoint, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(run.checkpoint, scratch / "latest");
  run.engine.save(scratch / "latest");
  CHECK(fs::is_symlink(scratch / "latest"));
  CHECK(fs::status(run.checkpoint).permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));
  CHECK_NOTHROW(run.engine.load(run.checkpoint));
}

}  // namespace shoal::testing
