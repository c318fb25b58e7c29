#pragma once

#include <boost/spirit/home/x3.hpp>
#include <cstddef>

// What the grammars of lines and of cells share. They are written in Boost.Spirit X3.
namespace shoal::detail {

namespace x3 = boost::spirit::x3;

// Byte-order marks count, since files that are joined keep theirs.
inline constexpr auto kLeadingSpace = x3::lit(' ') | '\t' | "\u00A0" | "\uFEFF";

template <typename Parser, typename Bytes>
std::size_t matched_length(const Parser& parser, const Bytes& bytes) {
  auto end = bytes.begin();
  x3::parse(end, bytes.end(), parser);
  return end - bytes.begin();
}

}  // namespace shoal::detail
