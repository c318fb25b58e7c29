#include "privacy/audit/readers.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>
#include <sstream>

#include "privacy/audit/trace_rows.h"
#include "tests/support/paths.h"

namespace shoal::detail {
namespace {

using Catch::Matchers::ContainsSubstring;
using Cases = std::vector<std::pair<std::string, std::string>>;

Trace trace_from(const std::string& bytes) {
  std::istringstream input(bytes);
  LineReader lines(input, "log");
  const TraceLog log = read_trace(lines);
  return rows_of(log, log.format, Poisson{1000, 100});
}

std::vector<std::pair<bool, double>> scores_from(const std::string& bytes) {
  std::istringstream input(bytes);
  LineReader lines(input, "scores");
  std::vector<std::pair<bool, double>> pairs;
  for (const CanaryScore& canary : read_scores(lines)) {
    pairs.emplace_back(canary.included, canary.score);
  }
  return pairs;
}

std::string utf16(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : u'\uFEFF' + text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

const std::vector<std::string> kSavedTraces{
    "step,rank,index\n0,1,12\n2,0,7\n",
    "\xEF\xBB\xBFstep,rank,index\r\n0,1,12\r\n2,0,7",
    "step,rank,index\r0,1,12\r2,0,7\r",
    utf16(u"step\trank\tindex\r\n0\t1\t12\r\n2\t0\t7\r\n", false),
    utf16(u"step,rank,index\n0,1,12\n2,0,7\n", true),
    "sep=;\nStep;Rank;Index\n0;1;12,0\n2,00;0;7\n",
    "Batches of run 4, \"final\"\n\n INDEX , Step ,rank\n12.0, 0, 1\n,,\n\n+7,2,0,\n",
    ("\"\",\"step\",\"note\",\"rank\",\"index\"\n1,\"0\",\"a, "
     "\"\"b\"\"\nc\",1,12\n2,2,caf\xE9,0,7\n"),
    "# step,rank,index\n0.000000e+00,1.000000e+00,1.200000e+01\n2,0,7\n",
    "# step rank index\n0.000e+00 1.000e+00 1.200e+01\n  2   0   7\n# the end\n",
    "# step,rank,index\n0 1 12\n2 0 7\n",
    "# step rank index\n0, 1, 12\n2, 0, 7\n",
    "Log of each step and index\nstep,rank,index\n0,1,12\n2,0,7\n",
    "0 1 12\n2 0 7\n",
    "\"step\" \"rank\" \"index\"\n\"1\" 0 1 12\n\"2\" 2 0 7\n",
    "Global Step,GPU,sample_id\n0,1,12\n2,0,7\n",
    "step,rank,indices\n0,1,[12]\n1,0,[]\n1,1,\n2,0,\"tensor([7], device='cuda:0')\"\n",
    "{\"step\":0,\"rank\":1,\"index\":12}\n{\"step\":2,\"rank\":null,\"index\":7}",
    "step,rank,index\n0,1,12\n\xEF\xBB\xBFstep,rank,index\n2,0,7\n",
    ("// run 4\n{\"step\":0,\"rank\":1,\"indices\":[12]}\n\n{\"step\":1,\"indices\":[]}\r\n"
     "{\"Indices\":[7.0],\"more\":{\"step\":[9,null]},\"step\":\"2\"}"),
};

}  // namespace

TEST_CASE("a trace reads the same however it was saved") {
  for (const std::string& bytes : kSavedTraces) {
    INFO(bytes);
    CHECK(trace_from(bytes).rows == std::vector<TraceRow>{{0, 1, 12}, {2, 0, 7}});
  }
  CHECK(trace_from("index,step\n5,3").rows == std::vector<TraceRow>{{3, 0, 5}});
  CHECK(trace_from(R"({"step":4,"indices":[]})").last_step == 4);
}

TEST_CASE("a list of indices reads the same however it was printed") {
  for (const std::string cell :
       {"[3, 10000000000]", "[          3\n 10000000000]", "(3, 1e10)", "{3,10000000000}",
        "c(3, 1e+10)", "array([3., 10000000000.], dtype=float64)", "3 10000000000", "3;10000000000",
        "[np.int64(3), np.int64(10000000000)]", "['3', '10000000000']"}) {
    INFO(cell);
    CHECK(trace_from("step,indices\n0,[5]\n1,\"" + cell + "\"\n2,[]\n3,-4").rows ==
          std::vector<TraceRow>{{0, 0, 5}, {1, 0, 3}, {1, 0, 10'000'000'000}, {3, 0, -4}});
  }
}

TEST_CASE("line endings and UTF-16 characters may straddle the reader's chunks") {
  for (std::size_t shift = 0; shift < 9; ++shift) {
    std::u16string text = u"step,index,note" + std::u16string(shift, u' ') + u"\r\n";
    for (int row = 0; row < 4000; ++row) {
      text += u"1,22,\U0001F41F\r\n";
    }
    CHECK(trace_from(utf16(text, false)).rows == std::vector<TraceRow>(4000, {1, 0, 22}));
    CHECK_THROWS_WITH(trace_from(utf16(text + u"x,1", false)), ContainsSubstring("line 4002:"));
  }
}

TEST_CASE("a chunk may end at any byte of a row") {
  constexpr std::size_t kChunkBytes = 1 << 16;
  const std::u16string wide = u"\r\nstep,index,note\r\n1,22,\U0001F41F\r\r\n3,4,\U0001F41F";
  const std::string narrow = "\r\nstep,index,note\r\n1,22,\xE9\r\r\n3,4,\xE9";
  for (std::size_t cut = 0; cut <= wide.size() + 1; ++cut) {
    const auto saved = [&](const std::string& tail) {
      const std::u16string text = std::u16string(kChunkBytes / 2 - 1 - cut, u' ') + wide +
                                  std::u16string(tail.begin(), tail.end());
      return std::vector{utf16(text, false), utf16(text, true),
                         std::string(kChunkBytes - cut, ' ').append(narrow).append(tail)};
    };
    for (const std::string& bytes : saved("")) {
      CHECK(trace_from(bytes).rows == std::vector<TraceRow>{{1, 0, 22}, {3, 0, 4}});
    }
    for (const std::string& bytes : saved("\nx,1")) {
      CHECK_THROWS_WITH(trace_from(bytes), ContainsSubstring("line 6:"));
    }
  }
}

TEST_CASE("only a quote at the start of a cell opens a quotation") {
  for (const std::string bytes : {
           "note,step,index\n5\" disk,1,2\n",
           "note,step,index\n\"a,b\" and \"c,1,2\n",
           "note,step,index\n\"C:\\\",1,2\n",
           "note,step,index\n\"\"\"\"\",\"\"\",1,2\n",
           "note,step,index\n\u00A0 \"a,\r\n\r\nb\" ,\t\" 1\u00A0\"\u00A0,2\n",
           "note\tstep\tindex\n\t\"1\"\t2\n",
           "step,index,\"note\n1,2\n",
       }) {
    INFO(bytes);
    CHECK(trace_from(bytes).rows == std::vector<TraceRow>{{1, 0, 2}});
  }
}

TEST_CASE("a broken or ambiguous trace is refused with the line and the cause") {
  for (const auto& [bytes, message] : Cases{
           {"", "is empty"},
           {"step,index\n", "no rows"},
           {"0,0,5\nstep,rank,index\n1,0,6\n", "line 2: column 1 \"step\" is not a whole number"},
           {"t,i\n0,5\n", "--step-column and --index-column"},
           {R"([{"step":0,"index":1}])", "one JSON array"},
           {"4 8 15 16\n", "line 1: no header"},
           {"step index\n1 0 5\n3 0 6\n", "line 3: the rows have one cell more"},
           {"step;index\n0;1 234\n", "put brackets around a list"},
           {"step,indices\n0,[1 2 ... 8 9]\n", "shortened for printing"},
           {"step,indices\n0,\"[1, 2\"\n", "cut short"},
           {"step,indices\n0,integer(0)\n", "is not a whole number"},
           {"step,indices\n[0 1],5\n", "must be one number"},
           {"step,index,Index\n", "line 1: the header has more than one"},
           {"step,index\n0,1\n\n0,x\n", "line 4: index \"x\" is not a whole number"},
           {"step,index\n0,1.5\n", "line 2: index \"1.5\" is not a whole number"},
           {"step;index\n0;1.000\n", "line 2: index \"1.000\" is ambiguous"},
           {"step,index\n0,1.23457E+11\n", "plain digits"},
           {"step,index\n0,99999999999999999999\n", "below 2^63"},
           {"step,index\n0,1,234\n", "line 2: the row has 3 cells"},
           {"step,index\n0,1\n0,", "line 3: the row has no index"},
           {"step,index\n-1,1\n", "line 2: step must be between"},
           {"step,index\n3000000000,1\n", "limit"},
           {"step,index\n0,\"1\n0,2\n", "line 2: a quote is opened"},
           {"step,index\n\"0\"\",1\n", "line 2: a quote is opened"},
           {"step,index\n0,\"1\"2\n", "is not a whole number"},
           {"\n\r\n\rstep,index\n\rx,1", "line 6: step"},
           {utf16(u"step,index\n0,1\xDC1F\n", true), "not valid UTF-16"},
           {utf16(u"step,index\n0,1\xD83D", true), "line 2: the file ends in the middle"},
           {"step,index\n0,\x1B[2J\n", "\"?[2J\""},
           {std::string("s\0t\0", 4), "not text"},
           {utf16(u"step,index\n0,1\n", false) + 'x', "middle of a UTF-16 character"},
           {"{\"step\":0,\"indices\":[1]}\n{\"step\":1,\"indices\":[1,", "line 2: the JSON"},
           {"{\"step\":0,\"indices\":[1]}\n[1]", "line 2: the line has no \"step\""},
           {R"({"step":0,"loss":1})", "no \"index\""},
           {R"({"step":0,"step":1,"indices":[]})", "twice"},
           {R"({"step":0,"indices":[[1]]})", "has a list"},
           {R"({"step":0,"indices":[0.5]})", "not a whole number"},
           {R"({"step":null,"indices":[]})", "has null"},
       }) {
    CHECK_THROWS_WITH(trace_from(bytes), ContainsSubstring(message));
  }
}

TEST_CASE("scores read the same however they were saved") {
  for (const std::string bytes :
       {"included,score\n1,1.25\n0,-3\n", "Score;Included\n1,25;TRUE\n\u22123;false\n",
        "included,score\nyes,\"1,25\"\nno,-3e0\n", "included\tscore\n1.0\t1.250\n0.0\t-3\n",
        "# included score\n1.0e+00 1.25e+00\n0.0e+00 -3.0e+00\n",
        "\"included\" \"score\"\n\"1\" TRUE 1.25\n\"2\" FALSE -3\n"}) {
    CHECK(scores_from(bytes) == std::vector<std::pair<bool, double>>{{true, 1.25}, {false, -3}});
  }
  for (const auto& [bytes, message] : Cases{
           {"included,score\n1,nan\n", "line 2: score \"nan\" must be a finite number"},
           {"included;score\n1;1,2,3\n", "finite number"},
           {"included,score\n1,--2\n", "finite number"},
           {"included,score\n2,1\n", "line 2: included \"2\" must be 1 or 0"},
           {"included,score\n1,0,5\n", "line 2: the row has 3 cells"},
           {"included;score\n1;0,5\n0;0.5\n", "line 3: score \"0.5\" has another decimal mark"},
           {"included,score\n0,987\n1,\"1,234\"\n", "line 3: score \"1,234\" is ambiguous"},
       }) {
    CHECK_THROWS_WITH(scores_from(bytes), ContainsSubstring(message));
  }
}

TEST_CASE("input past a limit is refused before it is read") {
  const testing::ScratchDirectory scratch;
  std::ofstream(scratch / "huge.csv") << "step,index\n";
  std::filesystem::resize_file(scratch / "huge.csv", kMaxInputBytes + 1);
  CHECK_THROWS_WITH(LineReader(scratch / "huge.csv"), ContainsSubstring("limit of 4 GB"));
  CHECK_THROWS_WITH(trace_from("step,index\n" + std::string(2'000'000, ',')),
                    ContainsSubstring("limit of 1 MB"));
  CHECK_THROWS_AS(LineReader(scratch / ".").next(), FileError);
}

TEST_CASE("a damaged trace is read or refused, and nothing else") {
  std::mt19937 random(1);
  int refused = 0;
  constexpr int kTrials = 20'000;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string bytes = kSavedTraces[random() % kSavedTraces.size()];
    const std::string& donor = kSavedTraces[random() % kSavedTraces.size()];
    const std::string splice = donor.substr(random() % donor.size()).substr(0, random() % 4);
    const std::size_t place = random() % bytes.size();
    bytes.replace(place, random() % 3, splice);
    try {
      const Trace trace = trace_from(bytes);
      REQUIRE(trace.first_step >= 0);
    } catch (const FileError&) {
      ++refused;
    }
  }
  CHECK((refused > kTrials / 10 && refused < kTrials));
}

}  // namespace shoal::detail
