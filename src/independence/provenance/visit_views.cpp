// Operators that give another view of some memory.

#include <algorithm>

#include "src/independence/provenance/visit.h"

namespace shoal::provenance {

// Views share their memory's tags. But to keep the first few of rows that were picked by value, as
// an expert's capacity does, is to let those rows decide over the others.
void Tracker::Visit::run_view() {
  const auto arguments = call_.arguments();
  const at::Tensor source = op_.name == "slice" ? arguments[0].toTensor() : at::Tensor();
  const auto shadow = source.defined() ? find_shadow(source) : nullptr;
  const bool may_cut_sorted_rows = !tracker_.sorting_.keys.empty() && arguments[0].isTensor();
  const at::Tensor whole = may_cut_sorted_rows ? arguments[0].toTensor() : at::Tensor();
  call_.run_as_one();
  if (may_cut_sorted_rows) {
    note_cuts_of_sorted_rows(whole);
  }
  // torch.tensor() fills an empty tensor itself, and then announces it so.
  if (const auto fresh =
          op_.name == "lift_fresh" ? find_shadow(call_.results()[0].toTensor()) : nullptr) {
    fresh->unwritten = false;
  }
  if (!shadow || !shadow->ragged || shadow->call != tracker_.call_) {
    return;
  }
  const at::Tensor& slice = call_.results()[0].toTensor();
  const Tags before = tracker_.read(source, join_);
  for (std::int64_t dim = 0; dim < source.dim(); ++dim) {
    if (before.varies_along(dim) && slice.size(dim) != source.size(dim) &&
        tracker_.findings_.mixing.empty() && tracker_.read(slice, join_).has_several_records()) {
      tracker_.findings_.mixing = tracker_.place_of("a slice of rows that were picked by value");
    }
  }
}

// A part may have all the rows, or those of some keys, whose counts the code has taken out of
// torch. In any other, the order decides who is in.
void Tracker::Visit::note_cuts_of_sorted_rows(const at::Tensor& whole) {
  const Tags before = tracker_.read(whole, join_);
  if (!has_sorted_rows(before) || whole.numel() == 0) {
    return;
  }
  const auto is_cut_by_order = [&](const at::Tensor& part) {
    if (part.numel() == 0 || tracker_.read(part, join_).values().size() >= before.values().size()) {
      return false;
    }
    const bool is_run = !tracker_.findings_.values_left.empty() &&
                        before.values() == tracker_.sorting_.tags && before.varies_along(0) &&
                        part.strides() == whole.strides();
    const std::int64_t first = (part.storage_offset() - whole.storage_offset()) /
                               std::max<std::int64_t>(whole.stride(0), 1);
    return !is_run || !tracker_.sorting_.are_whole_groups(first, part.size(0));
  };
  if (tracker_.findings_.mixing.empty() && any_tensor(call_.results(), is_cut_by_order)) {
    tracker_.findings_.mixing = tracker_.place_of("a part of rows that were sorted");
  }
}

// Tags stay with a storage. One without any may have been filled from outside, as by unpickling.
void Tracker::Visit::run_set_storage() {
  call_.run_as_one();
  const compat::NoInterception unseen;
  if (const at::Tensor& tensor = call_.results()[0].toTensor(); !find_shadow(tensor)) {
    tracker_.write(tensor, Tags(), join_);
    find_shadow(tensor)->unwritten = true;
  }
}

}  // namespace shoal::provenance
