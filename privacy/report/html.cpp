#include "privacy/base/text.h"
#include "privacy/report/charts.h"
#include "privacy/report/outline.h"

namespace shoal {
namespace {

using detail::text;
using reporting::element;
using reporting::Outline;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Privacy report</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 62rem;
  margin: 2rem auto; padding: 0 1.25rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; line-height: 1.25; }
h2 { font-size: 1.15rem; margin: 1.75rem 0 .5rem; }
h3 { font-size: .95rem; margin: 0 0 .25rem; }
ul { max-width: 50rem; padding-left: 1.25rem; }
h1.alarm, .alarm h2 { color: #9c2a10; }
section.alarm { background: #fdf3ef; border-left: 4px solid #9c2a10; margin: 1rem 0;
  padding: .1rem 1rem; }
.alarm h2 { margin-top: .75rem; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0;
  border-bottom: 1px solid #dde2e8; }
th, dt { font-weight: 600; }
.labelled th { width: 11rem; }
.columns th, .columns td:not(:last-child) { white-space: nowrap; }
.columns td:last-child { width: 100%; }
tr > :last-child { padding-right: 0; }
dl { display: grid; grid-template-columns: 11rem 1fr; gap: .5rem 1rem; }
dd { margin: 0; max-width: 46rem; }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(18rem, 1fr)); gap: 1.25rem;
  margin-top: 1.75rem; }
figure { margin: 0; max-width: 30rem; break-inside: avoid; }
figcaption, footer { font-size: .85rem; color: #505b68; }
footer { margin-top: 2rem; }
svg text { font-size: 12px; fill: #505b68; }
svg circle { fill: #1c2530; }
.grid { stroke: #dde2e8; }
.line { fill: none; stroke: #1560a8; stroke-width: 2.5; stroke-linejoin: round; }
.dashed { fill: none; stroke: #76818e; stroke-width: 1.5; stroke-dasharray: 5 4; }
@media screen and (max-width: 36rem) {
  body { margin: 1rem auto; padding: 0 1rem; }
  h1 { font-size: 1.25rem; }
  dl { display: block; }
  dd { margin-bottom: .6rem; }
  table { font-size: .9rem; }
  .labelled th { width: 7.75rem; padding-right: .5rem; }
  .columns th:last-child { font-size: 0; }
  .columns tr { display: grid; grid-template-columns: 3rem 1fr 1fr; }
  .columns tr > * { border: 0; padding-bottom: 0; }
  .columns td:not(:last-child) { white-space: normal; }
  .columns tr > :last-child { grid-column: 1 / -1; padding: 0 0 .3rem 3rem; width: auto;
    color: #505b68; border-bottom: 1px solid #dde2e8; }
}
@media print {
  body { font-size: 10pt; margin: 0; max-width: none; }
  h1 { font-size: 15pt; }
  h2 { font-size: 12pt; margin-top: 1rem; break-after: avoid; }
  h3, figcaption, footer { font-size: 8.5pt; }
  tr, li { break-inside: avoid; }
  .charts { grid-template-columns: repeat(3, 1fr); }
  svg text { font-size: 14px; }
}
</style>
</head>
<body>
)";

std::string html_row(const Outline::Row& row, std::size_t headings) {
  std::string page = "<tr>";
  for (std::size_t i = 0; i < row.size(); ++i) {
    page += element(i < headings ? "th" : "td", row[i]);
  }
  return page + "</tr>\n";
}

std::string html_table(const Outline::Section& section) {
  const bool labelled = section.columns.empty();
  std::string page = labelled
                         ? "<table class=\"labelled\">\n"
                         : text("<table class=\"columns\">\n<thead>",
                                html_row(section.columns, section.columns.size()), "</thead>\n");
  for (const Outline::Row& row : section.rows) {
    page += html_row(row, labelled ? 1 : 0);
  }
  return page + "</table>\n";
}

std::string html_list(const std::vector<std::string>& items) {
  std::string page = "<ul>\n";
  for (const std::string& item : items) {
    page += element("li", item);
  }
  return page + "</ul>\n";
}

std::string html_sections(const std::vector<Outline::Section>& sections) {
  std::string page;
  for (const Outline::Section& section : sections) {
    page +=
        text(section.alarming ? "<section class=\"alarm\">\n" : "<section>\n",
             element("h2", section.title),
             section.rows.empty() ? html_list(section.items) : html_table(section), "</section>\n");
  }
  return page;
}

}  // namespace

std::string Report::to_html() const {
  const Outline outline = reporting::outline_of(*this);
  std::string page(kHead);
  page += element("h1", outline.headline, outline.alarming ? "alarm" : "") + "<dl>\n";
  for (const auto& [topic, words] : outline.opening) {
    page += element("dt", topic) + element("dd", words);
  }
  page += "</dl>\n" + html_sections(outline.summary) + "<div class=\"charts\">\n";
  for (const reporting::Chart& chart : reporting::charts_of(*this)) {
    page += figure(chart);
  }
  page += "</div>\n" + html_sections(outline.particulars);
  page +=
      element("footer", "Written by shoal. Upper bounds are rounded up, and lower bounds down.");
  return page + "</body>\n</html>\n";
}

}  // namespace shoal
