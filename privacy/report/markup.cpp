#include "privacy/report/markup.h"

#include <algorithm>
#include <cmath>

#include "privacy/base/require.h"

namespace shoal::reporting {
namespace {

using detail::text;

// The plotting area, within a view of 360 by 270.
constexpr double kLeft = 62;
constexpr double kRight = 342;
constexpr double kTop = 12;
constexpr double kBottom = 222;

std::string escaped(std::string_view words) {
  std::string result;
  for (const char letter : words) {
    switch (letter) {
      case '&':
        result += "&amp;";
        break;
      case '<':
        result += "&lt;";
        break;
      case '>':
        result += "&gt;";
        break;
      case '"':
        result += "&quot;";
        break;
      case '\'':
        result += "&#39;";
        break;
      default:
        result += letter;
    }
  }
  return result;
}

// From `start` at the axis's low end to `end` at its high one, in tenths of a pixel.
double position(const Axis& axis, double value, double start, double end) {
  const double share = axis.logarithmic ? (std::log(value) - std::log(axis.low)) /
                                              (std::log(axis.high) - std::log(axis.low))
                                        : value / axis.high;
  return std::round(10 * std::lerp(start, end, std::clamp(share, 0.0, 1.0))) / 10;
}

std::vector<double> ticks_of(const Axis& axis) {
  std::vector<double> ticks;
  if (axis.logarithmic) {
    const auto top = static_cast<int>(std::floor(std::log10(axis.high) + 1e-9));
    const auto bottom = static_cast<int>(std::ceil(std::log10(axis.low) - 1e-9));
    for (int power = top; power >= bottom; power -= (top - bottom) / 6 + 1) {
      ticks.push_back(std::pow(10.0, power));
    }
    return ticks;
  }
  const double decade = std::pow(10.0, std::floor(std::log10(axis.high / 5)));
  const double wanted = axis.high / 5 / decade;
  const double step = decade * (wanted <= 1 ? 1 : wanted <= 2 ? 2 : wanted <= 5 ? 5 : 10);
  for (int i = 0; i <= 5 && i * step <= axis.high * (1 + 1e-9); ++i) {
    ticks.push_back(i * step);
  }
  return ticks;
}

}  // namespace

std::string element(std::string_view tag, std::string_view words, std::string_view css_class) {
  return text("<", tag, css_class.empty() ? "" : text(" class=\"", css_class, "\""), ">",
              escaped(words), "</", tag, ">\n");
}

std::string figure(const Chart& chart) {
  const auto x_of = [&](double value) { return position(chart.x, value, kLeft, kRight); };
  const auto y_of = [&](double value) { return position(chart.y, value, kBottom, kTop); };
  std::string svg =
      text(R"(<svg viewBox="0 0 360 270" role="img" aria-label=")", escaped(chart.title), "\">\n");
  const auto label = [&](double x, double y, std::string_view style, const std::string& words) {
    svg += text("<text x=\"", x, "\" y=\"", y, "\" ", style, ">", escaped(words), "</text>\n");
  };
  for (const double tick : ticks_of(chart.x)) {
    svg += text(R"(<path class="grid" d="M)", x_of(tick), " ", kTop, "V", kBottom, "\"/>");
    label(x_of(tick), kBottom + 17, R"(text-anchor="middle")", text(tick));
  }
  for (const double tick : ticks_of(chart.y)) {
    svg += text(R"(<path class="grid" d="M)", kLeft, " ", y_of(tick), "H", kRight, "\"/>");
    label(kLeft - 6, y_of(tick) + 4, R"(text-anchor="end")", text(tick));
  }
  label((kLeft + kRight) / 2, kBottom + 40, R"(text-anchor="middle")", chart.x.title);
  label(-(kTop + kBottom) / 2, 11, R"svg(text-anchor="middle" transform="rotate(-90)")svg",
        chart.y.title);
  const auto draw = [&](const std::vector<Point>& points, std::string_view css_class) {
    svg += text("<polyline class=\"", css_class, "\" points=\"");
    for (const auto& [x, y] : points) {
      svg += text(x_of(x), ",", y_of(y), " ");
    }
    svg += "\"/>\n";
  };
  draw(chart.dashed_line, "dashed");
  draw(chart.line, "line");
  svg += text(R"(<circle r="4" cx=")", x_of(chart.marker.x), "\" cy=\"", y_of(chart.marker.y),
              "\"/>\n</svg>\n");
  return text("<figure>\n", element("h3", chart.title), svg, element("figcaption", chart.caption),
              "</figure>\n");
}

}  // namespace shoal::reporting
