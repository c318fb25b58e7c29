#pragma once

#include <string>
#include <vector>

#include "shoal/privacy/report.h"

// What a report says to people, before it is laid out as text or as a page.
namespace shoal::reporting {

struct Outline {
  struct Row {
    std::string label;
    std::string value;
  };
  struct List {
    std::string title;
    std::vector<std::string> items;
    bool alarming = false;
  };

  std::string headline;
  std::vector<Row> rows;
  std::vector<List> lists;  // none is empty
};

Outline outline_of(const Report& report);

// False for a report that has findings and details alone, such as an audit of scores.
inline bool describes_run(const Report& report) {
  return !report.sampler.empty();
}

}  // namespace shoal::reporting
