#include <algorithm>
#include <sstream>

#include "privacy/report/outline.h"

namespace shoal {
namespace {

constexpr std::size_t kLineWidth = 100;

// A name read from a file must not steer the terminal, or forge a line of the report.
std::string printable(std::string words) {
  std::ranges::replace_if(
      words, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, ' ');
  return words;
}

// `words` after `lead`, wrapped to hang under their own start.
std::string wrapped(const std::string& lead, const std::string& words) {
  std::string lines = printable(lead);
  std::size_t column = lead.size();
  std::istringstream stream(printable(words));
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

}  // namespace

std::string Report::to_text() const {
  const reporting::Outline outline = reporting::outline_of(*this);
  std::size_t label_width = 0;
  for (const auto& row : outline.rows) {
    label_width = std::max(label_width, row.label.size());
  }
  std::string lines = wrapped("", outline.headline);
  for (const auto& [label, value] : outline.rows) {
    lines += "\n" + wrapped("  " + label + std::string(label_width + 2 - label.size(), ' '), value);
  }
  for (const auto& list : outline.lists) {
    lines += "\n\n" + list.title;
    for (const std::string& item : list.items) {
      lines += "\n" + wrapped("  - ", item);
    }
  }
  return lines;
}

}  // namespace shoal
