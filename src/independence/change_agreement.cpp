#include "src/independence/change_agreement.h"

#include "src/model/bitwise.h"

namespace shoal::independence {

void ChangeAgreement::add(const model::Changes& changes) {
  if (calls_++ == 0) {
    first_ = changes;
    return;
  }
  model::Comparisons comparisons;
  for (const auto& [name, value] : first_) {
    if (!changes.contains(name)) {
      disputed_.insert(name);
    }
  }
  for (const auto& [name, value] : changes) {
    if (const auto found = first_.find(name); found != first_.end()) {
      comparisons.add(name, value, found->second);
    } else {
      disputed_.insert(name);
    }
  }
  disputed_.merge(comparisons.differing());
}

}  // namespace shoal::independence
