#include <algorithm>
#include <sstream>

#include "privacy/report/outline.h"

namespace shoal {
namespace {

using reporting::Outline;

constexpr std::size_t kLineWidth = 100;
// One long label must not squeeze every other row.
constexpr std::size_t kWidestColumn = 32;

// `words` after `lead`, wrapped to hang under their own start.
std::string wrapped(const std::string& lead, const std::string& words) {
  std::string lines = "\n" + lead;
  std::size_t column = lead.size();
  std::istringstream stream(words);
  for (std::string word; stream >> word;) {
    if (column > lead.size()) {
      const bool fits = column + 1 + word.size() <= kLineWidth;
      lines += fits ? " " : "\n" + std::string(lead.size(), ' ');
      column = fits ? column + 1 : lead.size();
    }
    lines += word;
    column += word.size();
  }
  return lines;
}

// The last column wraps.
std::string in_columns(const std::vector<Outline::Row>& rows) {
  std::vector<std::string> leads(rows.size(), "  ");
  for (std::size_t column = 0; !rows.empty() && column + 1 < rows.front().size(); ++column) {
    std::size_t width = 0;
    for (const Outline::Row& row : rows) {
      width = std::max(width, std::min(row[column].size(), kWidestColumn));
    }
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::string& cell = rows[i][column];
      leads[i] += cell + std::string(width - std::min(width, cell.size()) + 2, ' ');
    }
  }
  std::string lines;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    lines += wrapped(leads[i], rows[i].back());
  }
  return lines;
}

std::string text_sections(std::vector<Outline::Section> sections) {
  std::string lines;
  for (Outline::Section& section : sections) {
    lines += "\n\n" + section.title;
    for (const std::string& item : section.items) {
      lines += wrapped("  - ", item);
    }
    if (!section.columns.empty()) {
      section.rows.insert(section.rows.begin(), section.columns);
    }
    lines += in_columns(section.rows);
  }
  return lines;
}

}  // namespace

std::string Report::to_text() const {
  const Outline outline = reporting::outline_of(*this);
  std::vector<Outline::Row> opening;
  opening.reserve(outline.opening.size());
  for (const auto& [topic, words] : outline.opening) {
    opening.push_back({topic, words});
  }
  // The headline is never wrapped: `head -1` must get all of it.
  return outline.headline + in_columns(opening) + text_sections(outline.summary) +
         text_sections(outline.particulars);
}

}  // namespace shoal
