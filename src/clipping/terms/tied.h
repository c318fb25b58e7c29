#pragma once

#include "src/clipping/terms/lookup.h"

namespace shoal::clipping {

// A lookup and a product with the same table, as in a language model with a tied head. `head` is a
// ProductTerm or a DenseTerm of the table's shape. Nothing loops over the examples.
TermPtr tied_term(std::shared_ptr<LookupTerm> lookup, TermPtr head);

}  // namespace shoal::clipping
