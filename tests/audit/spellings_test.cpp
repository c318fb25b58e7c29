// Logs in the spellings that people use: an honest one is never refuted, and a dishonest one is.

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <functional>
#include <map>
#include <random>
#include <sstream>

#include "privacy/audit/readers.h"
#include "privacy/audit/trace_reading.h"
#include "tests/audit/simulated_traces.h"
#include "tests/support/paths.h"

namespace shoal::detail {
namespace {

using Catch::Matchers::ContainsSubstring;
using Rows = std::vector<TraceRow>;
using Speller = std::function<std::string(const Rows&)>;

const Sampling kClaim = Poisson{320, 32};

Rows sample_rows(const std::string& name) {
  std::ifstream file(testing::data_file("traces/" + name));
  std::string header;
  file >> header;
  Rows rows;
  char comma = 0;
  for (TraceRow row; file >> row.step >> comma >> row.rank >> comma >> row.index;) {
    rows.push_back(row);
  }
  return rows;
}

// cells(number, row) gives the text of a line.
Speller table(const std::string& header,
              const std::function<std::string(int, const TraceRow&)>& cells) {
  return [=](const Rows& rows) {
    std::string bytes = header + '\n';
    for (int number = 0; number < std::ssize(rows); ++number) {
      bytes += cells(number, rows[number]) + '\n';
    }
    return bytes;
  };
}

std::string joined(auto first, auto... rest) {
  return (text(first) + ... + text(',', rest));
}

Speller jumbled(const Speller& spell) {
  return [=](Rows rows) {
    std::ranges::shuffle(rows, std::mt19937(1));  // NOLINT(bugprone-random-generator-seed)
    return spell(rows);
  };
}

Speller rank_by_rank(const Speller& spell) {
  return [=](Rows rows) {
    std::ranges::stable_sort(rows, std::greater(), &TraceRow::rank);
    return spell(rows);
  };
}

// One line for each step, with its number in front, and padded to `width`.
Speller lists(const std::string& header, int width = 0) {
  return [=](const Rows& rows) {
    std::map<int, std::vector<std::int64_t>> batches;
    for (const TraceRow& row : rows) {
      batches[row.step].push_back(row.index);
    }
    std::string bytes = header + '\n';
    for (auto& [step, batch] : batches) {
      batch.resize(std::max<std::size_t>(batch.size(), width), -1);
      bytes += text(step, ',', step, ",\"[");
      for (const std::int64_t index : batch) {
        bytes += text(index, ", ");
      }
      bytes += "]\"\n";
    }
    return bytes;
  };
}

TraceReading reading_of(const std::string& bytes, const TraceFormat& format = {},
                        const Sampling& claim = kClaim) {
  std::istringstream input(bytes);
  LineReader lines(input, "log");
  return settled_reading(read_trace(lines, format), format, {claim});
}

// Pairs of step and index, in order.
auto uses_in(const Rows& rows, int origin = 0) {
  std::vector<std::pair<int, std::int64_t>> uses;
  for (const TraceRow& row : rows) {
    uses.emplace_back(row.step - origin, row.index);
  }
  std::ranges::sort(uses);
  return uses;
}

auto uses_in(const TraceReading& reading) {
  return uses_in(reading.trace.rows, reading.summary.origin);
}

struct Spelling {
  Speller spell;
  // Empty if the log needs no help.
  std::string flags;
  TraceFormat format;
};

// NOLINTNEXTLINE(readability-function-size): a table.
std::vector<Spelling> spellings() {
  using Row = const TraceRow&;
  const Speller plain =
      table("step,rank,index", [](int, Row r) { return joined(r.step, r.rank, r.index); });
  const auto numbered = [](const std::string& header, int factor = 1) {
    return table(header,
                 [=](int n, Row r) { return joined(n * factor % 1297, r.step, r.rank, r.index); });
  };
  const auto by_epoch = [](const std::string& header, int first, int stride = 1) {
    return table(header, [=](int, Row r) {
      return joined(r.step / 10 + first, (r.step % 10 + first) * stride, r.rank, r.index);
    });
  };
  const auto steps_as = [](const std::function<int(int)>& label) {
    return table("step,rank,index",
                 [=](int, Row r) { return joined(label(r.step), r.rank, r.index); });
  };
  return {
      {jumbled(plain)},
      {rank_by_rank(plain)},
      {numbered(",step,rank,index")},
      {numbered("id,step,rank,index")},
      {numbered("index,step,rank,idx")},
      {numbered("level_0,step,rank,index", 7)},
      {numbered("index,step,rank,idx", 7), "--index-column \"idx\"", {.index_column = "idx"}},
      {numbered("index,step,rank,who"), "--index-column \"who\"", {.index_column = "who"}},
      {lists("index,step,idx")},
      {lists(",step,indices", 60), "--padding-index -1", {.padding_index = -1}},
      {by_epoch("epoch,step,rank,index", 0)},
      {jumbled(by_epoch("Epoch,Batch,rank,index", 1))},
      {by_epoch("epoch,step,rank,index", 5), "--step-labels", {.step_labels = true}},
      {by_epoch("epoch,step,rank,index", 0, 4), "--step-labels", {.step_labels = true}},
      {by_epoch("pass,step,rank,index", 0), "--epoch-column \"pass\"", {.epoch_column = "pass"}},
      {table("epoch,step,index", [](int, Row r) { return joined(r.step / 10, r.step, r.index); })},
      {table("epoch,step,index", [](int n, Row r) { return joined(n / 300, r.step, r.index); })},
      {table("epoch,step,index", [](int n, Row r) { return joined(n / 320.0, r.step, r.index); })},
      {table("step,global_step,index",
             [](int, Row r) { return joined(r.step % 10, r.step, r.index); }),
       "--step-column \"global_step\"",
       {.step_column = "global_step"}},
      {rank_by_rank(steps_as([](int t) { return t % 10; })),
       "--steps-restart",
       {.steps_restart = true}},
      {steps_as([](int t) { return t + 1; })},
      {steps_as([](int t) { return 2 * t; }), "--step-labels", {.step_labels = true}},
      {steps_as([](int t) { return t + 500; }), "--step-labels", {.step_labels = true}},
      {steps_as([](int t) { return t * t; }), "--step-labels", {.step_labels = true}},
      {table("step,index", [](int, Row r) { return joined(10 * r.step + 10, r.index); }),
       "--step-labels",
       {.step_labels = true}},
      {table("",
             [](int, Row r) {
               return text(R"({"epoch":)", r.step / 10, R"(,"step":)", r.step % 10, R"(,"idx":)",
                           r.index, '}');
             })},
  };
}

}  // namespace

TEST_CASE("an honest log is read rightly, or the message names the option that settles it") {
  const Rows rows = sample_rows("poisson.csv");
  for (const auto& [spell, flags, format] : spellings()) {
    const std::string bytes = spell(rows);
    INFO(bytes.substr(0, 100));
    if (!flags.empty()) {
      CHECK_THROWS_WITH(reading_of(bytes), ContainsSubstring("give " + flags + " ("));
      CHECK_FALSE(reading_of(bytes, {.as_written = true}).fits());
    }
    const TraceReading reading = reading_of(bytes, format);
    CHECK(reading.fits());
    CHECK(uses_in(reading) == uses_in(rows));
  }
}

TEST_CASE("a dishonest log is refuted in every spelling, for the same batches") {
  const Rows rows = sample_rows("shuffled.csv");
  for (const auto& [spell, flags, format] : spellings()) {
    const std::string bytes = spell(rows);
    INFO(bytes.substr(0, 100));
    const TraceReading reading = reading_of(bytes, format);
    REQUIRE(reading.findings.list().size() == 1);
    CHECK(reading.findings.list().front().kind == "not_poisson");
    CHECK(uses_in(reading) == uses_in(rows));
    if (format.index_column.empty()) {
      CHECK_FALSE(reading_of(bytes).fits());
    } else {
      // The numbers of rows have fewer repeats than the records, and would give a lower epsilon.
      CHECK_THROWS_WITH(reading_of(bytes), ContainsSubstring(flags));
    }
  }
}

TEST_CASE("indices from 1, or within a rank's part, are asked about and never assumed") {
  const Rows rows = sample_rows("poisson.csv");
  const Speller from_one =
      table("step,index", [](int, const TraceRow& r) { return joined(r.step + 1, r.index + 1); });
  CHECK_THROWS_WITH(reading_of(from_one(rows)),
                    ContainsSubstring("1-based") && ContainsSubstring("--first-index 1"));
  CHECK(uses_in(reading_of(from_one(rows), {.first_index = 1})) == uses_in(rows));
  const TraceReading shuffled = reading_of(from_one(sample_rows("shuffled.csv")));
  CHECK_FALSE(shuffled.fits());
  CHECK_THAT(shuffled.warnings.at(0), ContainsSubstring("1-based"));

  const std::string local = table("step,rank,index", [](int, const TraceRow& r) {
    return joined(r.step, r.index % 2 + 1, r.index / 2);
  })(rows);
  CHECK_THROWS_WITH(reading_of(local), ContainsSubstring("give --local-indices ("));
  CHECK(uses_in(reading_of(local, {.local_indices = true})) == uses_in(rows));
}

TEST_CASE("faults that resemble a spelling are still findings") {
  const Speller plain = spellings().front().spell;
  Rows rows = sample_rows("poisson.csv");
  CHECK_FALSE(reading_of(plain(rows), {}, Poisson{640, 32}).fits());
  CHECK_FALSE(reading_of(plain(rows), {}, Poisson{319, 32}).fits());
  CHECK_FALSE(reading_of(plain(rows), {.first_index = 1}).fits());
  SECTION("a step is missing") {
    std::erase_if(rows, [](const TraceRow& row) { return row.step == 17; });
    CHECK_FALSE(reading_of(plain(rows)).fits());
  }
  SECTION("an epoch is missing") {
    std::erase_if(rows, [](const TraceRow& row) { return row.step / 10 == 2; });
    const TraceReading reading = reading_of(table("epoch,step,index", [](int, const TraceRow& r) {
      return joined(r.step / 10, r.step % 10, r.index);
    })(rows));
    CHECK((!reading.fits() && reading.summary.steps == 40));
  }
  SECTION("one index is -1") {
    rows[5].index = -1;
    CHECK(reading_of(plain(rows)).findings.list().at(0).kind == "index_out_of_range");
  }
}

TEST_CASE("numbers of rows cannot pass for a shuffled epoch in which one record repeats") {
  const Sampling claim = Shuffle{320, 32};
  const auto log = [](int factor) {
    return table("index,step,idx", [=](int n, const TraceRow&) {
      return joined(n * factor % 320, n / 32, std::max(1, n * 3 % 320));
    })(Rows(320));
  };
  CHECK(reading_of(log(1), {}, claim).findings.list().at(0).kind == "repeated_in_epoch");
  CHECK_THROWS_WITH(reading_of(log(7), {}, claim), ContainsSubstring("two columns"));
}

TEST_CASE("a log without a header is taken in the documented order, unless that refutes it") {
  const Rows rows = sample_rows("poisson.csv");
  const TraceReading usual = reading_of(table("", [](int, const TraceRow& r) {
    return text(std::scientific, 1.0 * r.step, ' ', 1.0 * r.rank, ' ',
                static_cast<double>(r.index));
  })(rows));
  CHECK(uses_in(usual) == uses_in(rows));
  CHECK_THAT(usual.warnings.at(0), ContainsSubstring("no header"));
  const auto bare = table("", [](int, const TraceRow& r) { return joined(r.step, r.index); });
  CHECK_FALSE(reading_of(bare(sample_rows("shuffled.csv"))).fits());
  const auto rank_last =
      table("", [](int, const TraceRow& r) { return joined(r.step, r.index, r.rank); });
  CHECK_THROWS_WITH(reading_of(rank_last(rows)), ContainsSubstring("no header"));
  const std::string swapped =
      table("", [](int, const TraceRow& r) { return joined(r.index, r.step); })(rows);
  CHECK_THROWS_WITH(reading_of(swapped), ContainsSubstring("no header"));
  CHECK(uses_in(reading_of(swapped, {.step_column = "2", .index_column = "1"})) == uses_in(rows));
}

TEST_CASE("a damaged log in any spelling is audited or refused, and nothing else") {
  Rows rows = sample_rows("poisson.csv");
  std::erase_if(rows, [](const TraceRow& row) { return row.index % 64 != 0; });
  const std::vector<std::string> splices{"",
                                         ",",
                                         "\n",
                                         " ",
                                         "[",
                                         "\"",
                                         "-1",
                                         "2000000000",
                                         "9223372036854775807",
                                         "-9223372036854775808"};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int audited = 0;
  int refused = 0;
  for (const Spelling& spelling : spellings()) {
    for (int trial = 0; trial < 40; ++trial) {
      std::string bytes = spelling.spell(rows);
      const std::size_t place = random() % bytes.size();
      const std::size_t length = random() % 3;
      bytes.replace(place, length, splices[random() % splices.size()]);
      try {
        reading_of(bytes, trial % 2 == 0 ? spelling.format : TraceFormat(), Poisson{320, 1});
        ++audited;
      } catch (const FileError&) {
        ++refused;
      }
    }
  }
  CHECK((audited > 100 && refused > 100));
}

TEST_CASE("epochs keep their length when they begin or end with empty batches") {
  const Sampling sampling = GENERATE(Sampling(Poisson{12, 1}), Sampling(BallsInBins{12, 1}),
                                     Sampling(Shuffle{101, 32}), Sampling(FixedSize{12, 12}));
  const std::int64_t length = steps_per_epoch(sampling);
  for (int seed = 0; seed < 40; ++seed) {
    const testing::Batches batches = testing::drawn_batches(sampling, 20 * length, seed);
    Rows rows;
    for (int step = 0; step < std::ssize(batches); ++step) {
      for (const std::int64_t index : batches[step]) {
        rows.push_back({.step = step, .index = index});
      }
    }
    const int first = seed % 2;
    const std::string bytes = table("epoch,step,index", [&](int, const TraceRow& r) {
      return joined(r.step / length + first, r.step % length + first, r.index);
    })(rows);
    const TraceReading reading = reading_of(bytes, {}, sampling);
    CHECK(reading.fits());
    CHECK(uses_in(reading) == uses_in(rows));
  }
}

}  // namespace shoal::detail
