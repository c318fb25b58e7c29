#include <algorithm>
#include <string_view>

#include "privacy/report/outline.h"

namespace shoal {
namespace {

using reporting::Outline;

bool is_ascii_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

bool is_ascii_letter_or_digit(char letter) {
  return is_ascii_digit(letter) || (letter >= 'a' && letter <= 'z') ||
         (letter >= 'A' && letter <= 'Z');
}

// Marks that are harmless where they stand are left bare, so that the source stays readable.
bool is_markup(std::string_view words, std::size_t at) {
  const char before = at == 0 ? ' ' : words[at - 1];
  const char after = at + 1 == words.size() ? ' ' : words[at + 1];
  const bool numbers_a_list = at > 0 && after == ' ' && words.find_first_not_of("0123456789") == at;
  switch (words[at]) {
    case '_':
      return !is_ascii_letter_or_digit(before) || !is_ascii_letter_or_digit(after);
    case '-':
    case '+':
      return at == 0;
    case ')':
      return numbers_a_list;
    case '.':  // A bare address would become a link.
      return numbers_a_list ||
             (after != ' ' && after != ')' && !(is_ascii_digit(before) && is_ascii_digit(after)));
    case ':':
    case '/':
      return after != ' ' && !is_ascii_digit(after);
    default:
      return std::string_view("\\`*[]|~#$@^{}").find(words[at]) != std::string_view::npos;
  }
}

std::string as_markdown_text(std::string_view words) {
  // An indent would start a block of code.
  words.remove_prefix(std::min(words.size(), words.find_first_not_of(' ')));
  std::string result;
  for (std::size_t at = 0; at < words.size(); ++at) {
    // Entities for HTML's marks, since not every dialect lets a backslash escape them.
    result += is_markup(words, at) ? "\\" : "";
    result += words[at] == '<'   ? "&lt;"
              : words[at] == '>' ? "&gt;"
              : words[at] == '&' ? "&amp;"
                                 : words.substr(at, 1);
  }
  return result;
}

std::string markdown_row(const Outline::Row& row) {
  std::string line = "\n|";
  for (const std::string& cell : row) {
    line += " " + as_markdown_text(cell) + " |";
  }
  return line;
}

std::string markdown_table(const Outline::Section& section) {
  const Outline::Row columns =
      section.columns.empty() ? Outline::Row{"item", "value"} : section.columns;
  std::string lines = markdown_row(columns) + "\n|";
  for (std::size_t i = 0; i < columns.size(); ++i) {
    lines += "---|";
  }
  for (const Outline::Row& row : section.rows) {
    lines += markdown_row(row);
  }
  return lines;
}

std::string markdown_sections(const std::vector<Outline::Section>& sections) {
  std::string lines;
  for (const Outline::Section& section : sections) {
    lines += "\n\n### " + section.title + "\n";
    for (const std::string& item : section.items) {
      lines += "\n- " + as_markdown_text(item);
    }
    lines += section.rows.empty() ? "" : markdown_table(section);
  }
  return lines;
}

}  // namespace

std::string Report::to_markdown() const {
  const Outline outline = reporting::outline_of(*this);
  std::string lines = "## " + as_markdown_text(outline.headline) + "\n";
  for (const auto& [topic, words] : outline.opening) {
    lines += "\n- **" + topic + ":** " + as_markdown_text(words);
  }
  return lines + markdown_sections(outline.summary) + markdown_sections(outline.particulars) + "\n";
}

}  // namespace shoal
