#include <cmath>

#include "privacy/accounting/figures.h"
#include "privacy/base/require.h"
#include "privacy/report/charts.h"
#include "privacy/report/outline.h"

namespace shoal {
namespace {

using accounting::exactly;
using accounting::rounded_up;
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
p, ul { max-width: 50rem; }
h1.alarm, .alarm h2 { color: #9c2a10; }
section.alarm { background: #fdf3ef; border-left: 4px solid #9c2a10; margin: 1rem 0;
  padding: .1rem 1rem; }
.alarm h2 { margin-top: .75rem; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0;
  border-bottom: 1px solid #dde2e8; }
th { font-weight: 600; width: 12rem; overflow-wrap: normal; }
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
</style>
</head>
<body>
)";

std::string guarantee_in_words(const Report& report) {
  const std::string change =
      report.adjacency == "add_remove" ? "Adding or removing any one " + report.unit
      : report.adjacency == "zero_out" ? "Blanking out any one " + report.unit
                                       : "Exchanging any one " + report.unit + " for another";
  const double factor = std::exp(report.epsilon);
  std::string words = text(
      change, " makes any outcome of this training at most ",
      factor < 1e9 ? rounded_up(factor, 3) : "e^" + rounded_up(report.epsilon),
      " times as likely, or as unlikely, give or take a probability of ", exactly(report.delta),
      ". That holds whatever else an attacker knows, as long as the assumptions below are met.");
  if (report.epsilon > 10) {
    words += " An ε above 10 is a weak guarantee: by itself it rules out little.";
  }
  if (!report.secure) {
    words += " This run used a seeded key, so none of it holds against anyone who has the seed.";
  }
  if (report.total_epsilon) {
    words += text(" This is one run of several. All of them together have ε = ",
                  rounded_up(*report.total_epsilon), ".");
  }
  return words;
}

std::string plain_words(const Report& report) {
  if (!reporting::describes_run(report)) {
    return "This audit looks for evidence against a privacy claim. It gives no guarantee itself.";
  }
  return std::isinf(report.epsilon)
             ? "Nothing here limits what the result of this training reveals about any one " +
                   report.unit + "."
             : guarantee_in_words(report);
}

std::string lists_of(const Outline& outline, bool alarming) {
  std::string page;
  for (const Outline::List& list : outline.lists) {
    if (list.alarming == alarming) {
      page += text(alarming ? "<section class=\"alarm\">\n" : "<section>\n",
                   element("h2", list.title), "<ul>\n");
      for (const std::string& item : list.items) {
        page += element("li", item);
      }
      page += "</ul>\n</section>\n";
    }
  }
  return page;
}

}  // namespace

std::string Report::to_html() const {
  const Outline outline = reporting::outline_of(*this);
  std::string page(kHead);
  page += element("h1", outline.headline, std::isinf(epsilon) || !secure ? "alarm" : "");
  page += element("p", plain_words(*this));
  page += lists_of(outline, true);
  page += "<div class=\"charts\">\n";
  for (const reporting::Chart& chart : reporting::charts_of(*this)) {
    page += figure(chart);
  }
  page += "</div>\n<h2>Details</h2>\n<table>\n";
  for (const auto& [label, value] : outline.rows) {
    page += text("<tr>", element("th", label), element("td", value), "</tr>\n");
  }
  page += "</table>\n";
  page += lists_of(outline, false);
  page +=
      element("footer", "Written by shoal. Upper bounds are rounded up, and lower bounds down.");
  return page + "</body>\n</html>\n";
}

}  // namespace shoal
