#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "shoal/model.h"
#include "shoal/privacy/errors.h"
#include "shoal/privacy/report.h"
#include "src/independence/provenance/tracker.h"

namespace shoal::independence {

// Follows the data of federated clients. Each trains alone, so only what a call leaves behind can
// carry one client's data into another's upload. A client's number is no tensor, so whatever a call
// reads from outside the model counts as that client's.
class ClientWatch {
 public:
  ClientWatch(const Model& model, std::int64_t clients);

  // Throws an earlier refusal again.
  void begin_round();
  // `buffers` are the model's, as they are now.
  void begin_client(std::int64_t client, const NamedTensors& buffers);
  // Follows `compute`, which gives the loss of the client's next local step. Throws PrivacyError if
  // that uses another client's data.
  at::Tensor follow(const std::function<at::Tensor()>& compute);
  // Once the model has been put back. Throws PrivacyError if data stays in its state.
  void end_client();

  // The weakest level of this round's clients.
  Independence independence() const { return independence_; }

 private:
  [[noreturn]] void refuse(const std::string& cause);

  const Model& model_;
  std::int64_t clients_;
  std::shared_ptr<provenance::Tracker> tracker_;
  // The model's memory that this client's data cannot have reached unseen.
  std::set<const void*> public_memory_;
  Independence independence_ = Independence::traced;
  bool warned_of_table_ = false;
  // A retry must not pass by luck.
  std::optional<PrivacyError> refusal_;
};

}  // namespace shoal::independence
