#include "src/independence/client_watch.h"

#include "src/compat/memory.h"

namespace shoal::independence {

ClientWatch::ClientWatch(const Model& model, std::int64_t clients)
    : model_(model), clients_(clients) {
  compat::claim_dispatch_key();
}

void ClientWatch::begin_round() {
  if (refusal_) {
    throw PrivacyError(*refusal_);
  }
  independence_ = Independence::traced;
}

void ClientWatch::begin_client(std::int64_t client, const NamedTensors& buffers) {
  public_memory_.clear();
  for (const NamedTensors* tensors : {&model_.parameters, &buffers}) {
    for (const auto& [name, tensor] : *tensors) {
      if (tensor.defined()) {
        public_memory_.insert(compat::memory_of(tensor));
      }
    }
  }
  provenance::Tracker::Options options;
  options.examples = 1;
  options.records = clients_;
  options.client = client % provenance::Tag::kMostNumbers;
  options.current_line = model_.current_line;
  options.is_in_model = [this](const at::Tensor& tensor) {
    return public_memory_.contains(compat::memory_of(tensor));
  };
  tracker_ = std::make_shared<provenance::Tracker>(std::move(options));
}

at::Tensor ClientWatch::follow(const std::function<at::Tensor()>& compute) {
  at::Tensor loss;
  {
    const compat::Interception following(tracker_);
    loss = compute();
  }
  if (!loss.defined() || loss.numel() != 1) {
    return loss;
  }
  const provenance::Findings findings = tracker_->judge(loss);
  if (!findings.earlier_data.empty()) {
    refuse(
        "A client's loss uses what was computed while another client trained, which is read by " +
        findings.earlier_data +
        ". A queue, a running mean or a memory carries one client's data into the uploads of "
        "others. Keep each client's state in tensors of its own. If this is a cache of public "
        "values, fill it before the first round.");
  }
  if (!findings.values_left.empty() || !findings.whole_table.empty()) {
    independence_ = Independence::assumed;
  }
  if (!findings.whole_table.empty() && !std::exchange(warned_of_table_, true)) {
    warn("A client's loss reads all of a tensor that has as many rows as there are clients, in " +
         findings.whole_table +
         ". If those rows are the clients' data, epsilon does not hold: take the client's row "
         "first. The report gives the independence as 'assumed'.");
  }
  // The local step that comes next puts the client's data into the weights.
  for (const auto& [name, parameter] : model_.parameters) {
    if (parameter.defined() && parameter.requires_grad()) {
      public_memory_.erase(compat::memory_of(parameter));
    }
  }
  return loss;
}

void ClientWatch::end_client() {
  tracker_.reset();
  for (const NamedTensors& tensors : {model_.parameters, model_.buffers()}) {
    for (const auto& [name, tensor] : tensors) {
      if (tensor.defined()) {
        provenance::forget_shadow(tensor);
      }
    }
  }
  for (const auto& [name, tensor] : model_.other_state()) {
    if (provenance::holds_data(tensor)) {
      refuse("The model's state '" + name +
             "' now holds a client's data without noise, which cannot be undone. Build the model "
             "again, and stop it from updating that state while it trains.");
    }
  }
}

void ClientWatch::refuse(const std::string& cause) {
  throw PrivacyError(refusal_.emplace("This model cannot be trained privately:\n- " + cause));
}

}  // namespace shoal::independence
