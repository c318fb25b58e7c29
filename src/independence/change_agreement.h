#pragma once

#include <set>
#include <string>

#include "src/model/buffer_copies.h"

namespace shoal::independence {

// Compares what calls on different examples do to the model. A change that is the same for all
// of them, like spectral norm's, says nothing about any.
class ChangeAgreement {
 public:
  void add(const model::Changes& changes);

  int calls() const { return calls_; }
  const model::Changes& first() const { return first_; }
  const std::set<std::string>& disputed() const { return disputed_; }

 private:
  int calls_ = 0;
  model::Changes first_;
  std::set<std::string> disputed_;
};

}  // namespace shoal::independence
