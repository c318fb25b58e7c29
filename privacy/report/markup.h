#pragma once

#include <string>
#include <string_view>
#include <vector>

// Pieces of the report's page. Every string that goes in comes out as text, never as markup.
namespace shoal::reporting {

// <tag>words</tag>, with an optional class.
std::string element(std::string_view tag, std::string_view words, std::string_view css_class = "");

struct Point {
  double x;
  double y;
};

struct Axis {
  std::string title;
  double low;  // 0 unless logarithmic
  double high;
  bool logarithmic = false;
};

struct Chart {
  std::string title;
  std::string caption;
  Axis x;
  Axis y;
  std::vector<Point> line;
  std::vector<Point> dashed_line;
  Point marker;
};

// A <figure> with the chart as inline SVG.
std::string figure(const Chart& chart);

}  // namespace shoal::reporting
