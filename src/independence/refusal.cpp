#include "src/independence/refusal.h"

namespace shoal::independence {
namespace {

constexpr std::size_t kMostNamesListed = 8;

template <typename Names>
std::string quoted_names(const Names& names) {
  std::string list;
  std::size_t listed = 0;
  for (const std::string& name : names) {
    if (listed == kMostNamesListed) {
      return list + " and " + std::to_string(names.size() - listed) + " more";
    }
    list += (listed++ == 0 ? "'" : ", '") + name + "'";
  }
  return list;
}

std::string list_of(const Causes& causes) {
  std::string list;
  if (!causes.batch_coupled_layers.empty()) {
    list += "\n- BatchNorm in " + quoted_names(causes.batch_coupled_layers) +
            " mixes examples, as it normalises by the statistics of the batch. Replace it with "
            "GroupNorm (in Python, shoal.replace_batch_norm), or freeze it in eval mode with "
            "statistics from public data.";
  }
  if (causes.mixing) {
    list +=
        "\n- The model or the loss function mixes examples" +
        (causes.mixing_at.empty() ? "" : ", first in " + causes.mixing_at) +
        ": one example's gradient changes with "
        "the rest of its batch, so clipping would not bound its effect. Give one loss per given "
        "index, from that example alone. Look for a mean or maximum over the batch (even detached, "
        "or in preprocessing), BatchNorm (use GroupNorm), a contrastive loss, a division by the "
        "batch's size or label count, padding without a mask, or time along the wrong dimension. "
        "With padding on the left, give language_model_loss the attention_mask, and the model "
        "position_ids.";
  }
  if (causes.ignores_indices) {
    list +=
        "\n- The loss function ignores its indices, and picks records by itself. Give one loss per "
        "given index, for exactly those records: the accounting holds only for shoal's own draw.";
  }
  if (!causes.earlier_data.empty()) {
    list += "\n- The losses use data from an earlier call of the loss function, which is read by " +
            causes.earlier_data +
            ". A queue, a running mean or a memory carries one record into the losses of others. "
            "Compute each loss from its own record and the weights alone.";
  }
  if (!causes.other_records.empty()) {
    list += "\n- The losses read other records: " + causes.other_records +
            " takes rows that were computed from many rows of the dataset, as in a graph network "
            "over all nodes, or in normalising by the dataset's mean. Take the examples' rows "
            "first, and compute from those alone. For a graph, let a record be a whole subgraph.";
  }
  if (!causes.running_statistics.empty() && causes.data_in_buffers.empty()) {
    list += "\n- " + causes.running_statistics +
            " keeps running statistics of the data, without noise. Turn its tracking off "
            "(track_running_stats=False), or put the layer in eval mode.";
  }
  if (!causes.data_in_parameters.empty()) {
    list += "\n- The parameters " + quoted_names(causes.data_in_parameters) +
            " were changed from the data, without noise, as by a data-dependent initialisation or "
            "an embedding with max_norm. That was undone. Initialise from public data, and "
            "constrain weights between steps.";
  }
  if (!causes.data_in_other_state.empty()) {
    list += "\n- The model's state " + quoted_names(causes.data_in_other_state) +
            " now holds data without noise, which cannot be undone. Build the model again, and "
            "stop it from updating that state while it trains.";
  }
  if (!causes.data_in_buffers.empty()) {
    list += "\n- The buffers " + quoted_names(causes.data_in_buffers) +
            " take on statistics of the data, without noise. Turn their tracking off "
            "(track_running_stats=False), or put their layers in eval mode.";
  }
  if (!causes.new_buffers.empty()) {
    list += "\n- The buffers " + quoted_names(causes.new_buffers) +
            " were made while the model ran on private data, and may hold some of it. Build the "
            "model again, and run it once on made-up data before you make the engine.";
  }
  if (!causes.changed_parameters.empty()) {
    list += "\n- The parameters " + quoted_names(causes.changed_parameters) +
            " were changed by the loss function, so they may hold data without noise. "
            "Load the weights again, and change them only between steps.";
  }
  return list;
}

}  // namespace

bool Causes::any() const {
  return !list_of(*this).empty();
}

UnsafeModel::UnsafeModel(const Causes& causes, bool voids_earlier_steps)
    : PrivacyError("This model cannot be trained privately:" + list_of(causes)),
      voids_earlier_steps_(voids_earlier_steps) {}

}  // namespace shoal::independence
