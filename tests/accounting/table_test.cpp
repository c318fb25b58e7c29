#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <sstream>

#include "shoal/privacy/accounting.h"
#include "tests/support/paths.h"

namespace shoal {
namespace {

struct TableRow {
  std::string line;
  PrivacyEvent event;
  Adjacency adjacency;
  double delta;
  double lower;
  double upper;
  bool is_bound;
};

std::vector<TableRow> table_rows() {
  std::ifstream file(testing::data_file("epsilon.csv"));
  std::vector<TableRow> rows;
  std::string line;
  std::getline(file, line);
  while (std::getline(file, line)) {
    std::istringstream stream(line);
    std::vector<std::string> cells;
    for (std::string cell; std::getline(stream, cell, ',');) {
      cells.push_back(cell);
    }
    const auto cap = cells[4].empty() ? std::nullopt : std::optional(std::stoll(cells[4]));
    const Sampling sampling =
        parse_sampling(cells[0], std::stoll(cells[2]), std::stoll(cells[3]), cap);
    rows.push_back({line,
                    {sampling, {{std::stod(cells[5]), std::stoll(cells[6])}}},
                    parse_adjacency(cells[1]),
                    std::stod(cells[7]),
                    std::stod(cells[8]),
                    std::stod(cells[9]),
                    cells[10].starts_with("bound")});
  }
  REQUIRE(rows.size() == 80);
  return rows;
}

TEST_CASE("epsilon lies in the reference bracket of every row") {
  for (const TableRow& row : table_rows()) {
    INFO(row.line);
    const double epsilon = PrivacyCurve({row.event}, row.adjacency).epsilon(row.delta);
    CHECK(epsilon >= row.lower);
    CHECK(epsilon <= row.upper * 1.005);
    CHECK(epsilon >= (row.is_bound ? row.upper * 0.995 : 0));
  }
}

TEST_CASE("the lower bound for shuffling matches the reference attack") {
  for (const TableRow& row : table_rows()) {
    INFO(row.line);
    const auto bound = epsilon_lower_bound(row.event, row.adjacency, row.delta);
    REQUIRE(bound.has_value() == std::holds_alternative<Shuffle>(row.event.sampling));
    if (bound) {
      CHECK(*bound >= row.lower * 0.998);
      CHECK(*bound <= std::min(row.upper, row.lower * 1.01));
    }
  }
}

}  // namespace
}  // namespace shoal
