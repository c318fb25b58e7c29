#pragma once

#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// For a table that is also the weight of a product, as with a tied head: the sum of the two terms,
// which have one shape. Null unless they are a lookup and a product, both even or both ragged.
TermPtr tied_term(const TermPtr& lookup, const TermPtr& head);

}  // namespace shoal::clipping
