#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "src/compat/interception.h"
#include "src/independence/provenance/rule.h"
#include "src/independence/provenance/shadow.h"

namespace shoal::provenance {

// Where the losses of one call came from. Texts name an operator and a line, and no value.
struct Findings {
  // Each is empty, or says why the batch must not be added as it is.
  std::string mixing;
  std::string earlier_data;
  std::string other_records;
  // A normalisation layer updated its running statistics from the data.
  std::string running_statistics;

  // For a client: where a tensor with a row for each client was read as a whole.
  std::string whole_table;

  // False if the losses have a gradient, but were not seen to come from the records at all.
  bool losses_followed = true;
  // The places where data left torch, each with the way that a branch there went.
  std::set<std::string> exits;
  // The first at which more than a branch or a size left.
  std::string values_left;

  // How large an example is where it first meets a weight, padding included.
  std::int64_t extent = 0;
  // The sizes of the examples before they were collated, if those are known.
  std::vector<std::int64_t> sizes;
  // For `mixing` and each exit: the last single uniform number drawn before it, scaled to [0, 1).
  // It may be the coin that led there.
  std::map<std::string, double> coins;
  bool drew_integers = false;
  bool scaled_losses = false;
};

// Follows the records of one call through every operator, with or without a gradient. An operator
// without a rule joins all that it reads, so it can cost speed, but never hide mixing.
class Tracker final : public compat::Interceptor {
 public:
  struct Options {
    std::int64_t examples = 0;
    // The dataset's size; 0 if tensors with that many rows are not to be followed.
    std::int64_t records = 0;
    // For a federated client, which is then the one example and has this number in the tags. All
    // that it reads from outside the model counts as its data.
    std::optional<std::int64_t> client;
    // The line of the user's code that is running, if that can be known.
    std::function<std::string()> current_line = [] { return std::string(); };
    std::function<bool()> is_in_gradient_scaler = [] { return false; };
    // Whether this is the model's own memory, and so no dataset.
    std::function<bool(const at::Tensor&)> is_in_model = [](const at::Tensor&) { return false; };
    // Called with each tensor that an operator is about to write to.
    std::function<void(const at::Tensor&)> before_write = [](const at::Tensor&) {};
  };

  explicit Tracker(Options options);
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;
  ~Tracker() override { forget_freed_memory(); }

  void intercept(compat::OperatorCall& call) override;

  // Says whose values these are. No one else may have `tensor`'s memory.
  void own(const at::Tensor& tensor, const Tags& tags);
  Tags tags_of(const at::Tensor& tensor);
  // Where `found` first has a value that is not that of the example in `expected`.
  std::optional<std::string> first_stranger(const Tags& found, const Tags& expected);
  // Those since the last call of this. It is for after judge().
  std::set<std::string> take_exits() { return std::exchange(findings_.exits, {}); }
  // For data that leaves torch where no operator shows it.
  void note_values_left(const std::string& where);
  void note_sizes(std::vector<std::int64_t> sizes) { findings_.sizes = std::move(sizes); }

  const Findings& findings() const { return findings_; }
  // `losses` has one for each example.
  Findings judge(const at::Tensor& losses);

 private:
  class Visit;

  std::string place_of(const std::string& what) const;
  // `what` names the operator, if it turns out to be a cause.
  Join join_for(std::function<std::string()> what);
  Tags read(const at::Tensor& tensor, Join& join) const;
  Tags read_memory(const at::Tensor& tensor, Join& join) const;
  void write(const at::Tensor& tensor, const Tags& tags, Join& join) const;
  Tags tags_without_shadow(const at::Tensor& tensor) const;
  // Whether a tag in this shadow still means what it meant when it was written.
  bool still_holds(Tag tag, const Shadow& shadow) const;
  bool has_row_for_each_record(const at::Tensor& tensor) const;
  bool may_be_dataset(const at::Tensor& tensor) const;
  void note_exit(const std::string& exit);

  Options options_;
  std::int64_t call_;
  // By the numbers in the tags.
  std::vector<std::string> causes_;
  std::vector<std::optional<double>> coins_;
  Findings findings_;
  std::optional<double> last_coin_;
  Sorting sorting_;
  // The cause to name if the order of the latest sort has a say.
  std::string sort_place_;
  // Where to note it, if anyone asks.
  std::optional<std::string>* line_of_next_operator_ = nullptr;
  // Of composite operators in progress.
  int depth_ = 0;
};

}  // namespace shoal::provenance
