#pragma once

#include <string>
#include <vector>

#include "shoal/privacy/report.h"

// What a report says to people, before it is laid out as text, Markdown or a page.
namespace shoal::reporting {

// Every string is one printable line.
struct Outline {
  struct Sentence {
    std::string topic;
    std::string words;
  };
  using Row = std::vector<std::string>;
  // A list of items, or a table.
  struct Section {
    std::string title;
    std::vector<std::string> items;
    bool alarming = false;
    Row columns;  // empty if each row is a label and its value
    std::vector<Row> rows;
  };

  std::string headline;
  bool alarming = false;
  std::vector<Sentence> opening;
  // No section is empty. A page has its plots between the two parts.
  std::vector<Section> summary;
  std::vector<Section> particulars;
};

Outline outline_of(const Report& report);

// Printable, with a space for each break.
std::string on_one_line(std::string words);

// "Run 3 alone", for a report whose ledger holds more.
std::string run_alone(const Report& report);

}  // namespace shoal::reporting
