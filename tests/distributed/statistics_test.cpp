#include "shoal/statistics.h"

#include <torch/torch.h>

#include <catch2/catch_approx.hpp>

#include "tests/support/ranks.h"

namespace shoal::testing {
namespace {

// Two passes in long double, on differences from the first value, which are exact.
std::pair<double, double> sequential_mean_and_stddev(const std::vector<double>& values) {
  const auto count = static_cast<long double>(values.size());
  long double offset = 0;
  for (const double value : values) {
    offset += (static_cast<long double>(value) - values[0]) / count;
  }
  long double squares = 0;
  for (const double value : values) {
    squares += std::pow(static_cast<long double>(value) - values[0] - offset, 2);
  }
  return {static_cast<double>(values[0] + offset), static_cast<double>(std::sqrt(squares / count))};
}

Json summary_of(const Moments& moments) {
  return {{"count", moments.count()},
          {"sum", values_of(moments.sum())},
          {"mean", values_of(moments.mean())},
          {"stddev", values_of(moments.stddev())}};
}

Moments padded_moments(const at::Tensor& data, const Shard& shard, std::int64_t batch_size) {
  const auto [indices, mask] = padded_batches(shard, batch_size);
  Moments moments;
  for (std::int64_t batch = 0; batch < indices.size(0); ++batch) {
    moments.add(data.index({indices[batch]}), mask[batch]);
  }
  return moments.reduce();
}

Catch::Approx to_12_digits(double value) {
  return Catch::Approx(value).epsilon(1e-12);
}

}  // namespace

TEST_CASE("101 records on four ranks in batches of 8 are each counted once") {
  const auto results = run_ranks(4, [](int) {
    const at::Tensor data = torch::arange(101, torch::kFloat);
    const Shard shard(101);
    const auto [indices, mask] = padded_batches(shard, 8);
    const auto metrics = [&](const at::Tensor& at) {
      return NamedTensors{{"x", data.index({at})}};
    };
    return Json{{"shape", indices.sizes().vec()},
                {"padded", summary_of(padded_moments(data, shard, 8))},
                {"evaluated", summary_of(evaluate(metrics, 101, {.batch_size = 8}).at("x"))},
                {"in order", gather_rows(data.index({indices}), indices, mask).equal(data)},
                {"without mask", error_of([&] { gather_rows(data.index({indices}), indices); })}};
  });
  for (const Json& result : results) {
    CHECK(result["shape"] == Json{4, 8});
    CHECK(result["in order"] == true);
    CHECK(mentions(result["without mask"], {"invalid_argument", "more than once"}));
    for (const char* way : {"padded", "evaluated"}) {
      CHECK(result[way]["count"] == 101);
      CHECK(result[way]["sum"][0] == 5050);
      CHECK(result[way]["mean"][0] == 50);
      CHECK(result[way]["stddev"][0].get<double>() == to_12_digits(std::sqrt(850.0)));
    }
  }
}

TEST_CASE("moments equal the sequential ones for any sizes, also around a mean of 1e9") {
  constexpr int kCases = 12;
  const auto data_of = [](int seed) {
    torch::manual_seed(seed);
    const std::int64_t records = seed < 4 ? seed + 1 : torch::randint(5, 300, {}).item<int>();
    return torch::randn({records, 2}, torch::kDouble) + torch::tensor({3.0, 1e9}, torch::kDouble);
  };
  for (const int size : {1, 3}) {
    const auto results = run_ranks(size, [&](int) {
      Json summaries;
      for (int seed = 0; seed < kCases; ++seed) {
        const at::Tensor data = data_of(seed);
        const Shard shard(data.size(0), {.strategy = static_cast<ShardStrategy>(seed % 3),
                                         .copies = std::min(size, 1 + seed % 2)});
        summaries.push_back(summary_of(padded_moments(data, shard, 1 + seed)));
      }
      return summaries;
    });
    CHECK(results.front() == results.back());
    for (int seed = 0; seed < kCases; ++seed) {
      const at::Tensor data = data_of(seed);
      const Json& summary = results[0][seed];
      CHECK(summary["count"] == data.size(0));
      for (const int feature : {0, 1}) {
        const auto [mean, stddev] = sequential_mean_and_stddev(values_of(data.select(1, feature)));
        CHECK(summary["mean"][feature].get<double>() == to_12_digits(mean));
        CHECK(summary["stddev"][feature].get<double>() == to_12_digits(stddev));
      }
    }
  }
}

TEST_CASE("loss, accuracy and an update from summed statistics are the same on 1 to 4 ranks") {
  torch::manual_seed(0);
  const at::Tensor x = torch::randn({53, 5}, torch::kDouble);
  const at::Tensor y = torch::randint(3, {53});
  const at::Tensor weight = torch::randn({5, 3}, torch::kDouble).requires_grad_();
  const at::Tensor loss = torch::cross_entropy_loss(x.mm(weight), y);
  loss.backward();
  const auto metrics = [&](const at::Tensor& indices) {
    const at::Tensor inputs = x.index({indices});
    const at::Tensor labels = y.index({indices});
    const at::Tensor logits = inputs.mm(weight);
    const at::Tensor residuals = logits.softmax(1) - torch::one_hot(labels, 3);
    return NamedTensors{
        {"loss", torch::cross_entropy_loss(logits, labels, {}, at::Reduction::None)},
        {"accuracy", logits.argmax(1) == labels},
        {"gradient", inputs.unsqueeze(2) * residuals.unsqueeze(1)}};
  };
  for (const int size : {1, 2, 3, 4}) {
    for (const Json& result : run_ranks(size, [&](int) {
           const auto all = evaluate(metrics, 53, {.batch_size = 8});
           const at::Tensor gap = all.at("gradient").sum() / 53 - weight.grad();
           return Json{all.at("loss").mean().item<double>(),
                       all.at("accuracy").sum().item<double>(), gap.abs().max().item<double>()};
         })) {
      CHECK(result[0].get<double>() == to_12_digits(loss.item<double>()));
      CHECK(result[1] == (x.mm(weight).argmax(1) == y).sum().item<double>());
      CHECK(result[2] < 1e-14);
    }
  }
}

TEST_CASE("a rank without rows takes part, and a rank that fails stops all") {
  for (const Json& result : run_ranks(3, [](int rank) {
         const auto ones = [](const at::Tensor& at) {
           return NamedTensors{{"ones", torch::ones({at.numel(), 2})}};
         };
         const auto averaged = [&](const at::Tensor& at) {
           return rank == 1 ? NamedTensors{{"loss", torch::ones({})}} : ones(at);
         };
         const at::Tensor rows = rank == 2 ? torch::tensor({{7, 8}, {5, 6}}) : torch::empty({0});
         const at::Tensor indices = rank == 2 ? torch::tensor({4, 1}) : torch::empty({0});
         Moments unlike;
         unlike.add(torch::ones({1, rank + 1}));
         return Json{{"sum", values_of(evaluate(ones, 1).at("ones").sum())},
                     {"none", Moments().reduce().count()},
                     {"rows", values_of(gather_rows(rows, indices))},
                     {"averaged", error_of([&] { evaluate(averaged, 9); })},
                     {"sizes", error_of([&] { evaluate(ones, 9 + rank); })},
                     {"dropped", error_of([&] {
                        evaluate(ones, 10, {.shard = Shard(10, {.drop_last = true})});
                      })},
                     {"unlike", error_of([&] { unlike.reduce(); })}};
       })) {
    CHECK(result["sum"] == Json{1, 1});
    CHECK(result["none"] == 0);
    CHECK(result["rows"] == Json{5, 6, 7, 8});
    CHECK(mentions(result["averaged"], {"invalid_argument", "one row for each"}));
    CHECK(mentions(result["sizes"], {"same dataset_size"}));
    CHECK(mentions(result["dropped"], {"drop_last"}));
    CHECK(mentions(result["unlike"], {"invalid_argument", "shape"}));
  }
}

TEST_CASE("moments honour masks, and handle no rows, infinity and cancelling sums") {
  Moments moments;
  CHECK(moments.sum().item<double>() == 0);
  CHECK(moments.mean().isnan().item<bool>());
  moments.add(torch::tensor({{1.0F, NAN}, {3.0F, 8.0F}}), torch::tensor({{1, 0}, {1, 1}}));
  CHECK(moments.count() == 3);
  CHECK(moments.variance(1).item<double>() == to_12_digits(13));
  CHECK(moments.variance(3).isnan().item<bool>());
  CHECK_THROWS_AS(moments.add(torch::ones(2), torch::tensor({0.5, 1.0})), std::invalid_argument);
  CHECK_THROWS_AS(moments.add(torch::ones(2), torch::ones(3)), std::invalid_argument);
  CHECK_THROWS_AS(moments.add(torch::ones({2, 2})), std::invalid_argument);
  CHECK_THROWS_AS(moments.add(torch::ones({})), std::invalid_argument);

  const Moments before = moments;
  for (const double value : {1e20, 1.0, -1e20}) {
    moments.add(torch::full({1}, value, torch::kDouble));
  }
  CHECK(moments.sum().item<double>() == 13);
  CHECK(before.sum().item<double>() == 12);
  moments.add(torch::full({1}, INFINITY));
  CHECK(moments.mean().item<double>() == INFINITY);
}

}  // namespace shoal::testing
