#include "src/distributed/agreement.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/distributed/communicator.h"

namespace shoal {
namespace detail {
namespace {

constexpr std::size_t kMostDifferencesShown = 6;

Settings settings_of_first(const World& world, const Settings& settings) {
  const std::vector<std::uint8_t> packed = nlohmann::json::to_cbor(settings);
  return nlohmann::json::from_cbor(
             Communicator(world).broadcast_text({packed.begin(), packed.end()}))
      .get<Settings>();
}

std::string fingerprint_of(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return "undefined";
  }
  const at::Tensor bytes = bytes_of(tensor.detach().to_dense().cpu().contiguous());
  const std::string_view bits(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes());
  return text(tensor.scalar_type(), tensor.sizes(), digest_of(bits));
}

}  // namespace

void refuse_differences(const World& world, const std::vector<std::string>& differences) {
  std::string note;
  for (std::size_t at = 0; at < std::min(differences.size(), kMostDifferencesShown); ++at) {
    note += text(at == 0 ? "" : "; ", differences[at]);
  }
  if (differences.size() > kMostDifferencesShown) {
    note += text("; and ", differences.size() - kMostDifferencesShown, " more");
  }
  const std::string lines = list_by_rank(world.all_gather(note));
  if (!lines.empty()) {
    throw PrivacyError(
        "the ranks would not run one mechanism. Start them all with the same settings. These "
        "differ from rank 0's (theirs against rank 0's):\n" +
        lines);
  }
}

std::vector<std::string> differences_from_first(const World& world, const Settings& settings) {
  const Settings first = settings_of_first(world, settings);
  std::map<std::string, std::string> unmatched(first.begin(), first.end());
  std::vector<std::string> differences;
  for (const auto& [name, value] : settings) {
    const auto match = unmatched.extract(name);
    const std::string expected = match ? match.mapped() : "none";
    if (value != expected) {
      differences.push_back(text(name, ": ", value, " against ", expected));
    }
  }
  for (const auto& [name, value] : unmatched) {
    differences.push_back(text(name, ": none against ", value));
  }
  if (settings == first) {
    return {};
  }
  return differences.empty() ? std::vector<std::string>{"the order of the parameters"}
                             : differences;
}

ReplicaCheck compare_replicas(const World& world, const NamedTensors& tensors) {
  if (world.size() == 1) {
    return {};
  }
  const Communicator communicator(world);
  Settings own;
  communicator.together("check_replicas", [&] {
    for (const auto& [name, tensor] : tensors) {
      own.emplace_back(name, fingerprint_of(tensor));
    }
  });
  const Settings first = settings_of_first(world, own);
  const auto [own_entry, first_entry] = std::ranges::mismatch(own, first);
  const bool same = own_entry == own.end() && first_entry == first.end();
  const Meeting meeting =
      communicator.meet("check_replicas", [&, position = own_entry - own.begin()](Words& words) {
        words[0] = same ? INT64_MAX : position;
      });

  const std::int64_t position = std::ranges::min(meeting.words)[0];
  if (position == INT64_MAX) {
    return {};
  }
  ReplicaCheck check;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (meeting.words[rank][0] == position) {
      check.ranks.push_back(rank);
    }
  }
  // Rank 0 may have no entry there.
  const auto names = world.all_gather(position < std::ssize(own) ? own[position].first : "");
  check.name = names[position < std::ssize(first) ? 0 : check.ranks.front()];
  check.message = text(check.name, " on ", name_ranks(check.ranks), " differs from rank 0's");
  return check;
}

std::int64_t full_checksum(const NamedTensors& tensors) {
  std::string fingerprints;
  for (const auto& [name, tensor] : tensors) {
    fingerprints += fingerprint_of(tensor);
  }
  return digest_of(fingerprints);
}

std::int64_t quick_checksum(const std::vector<at::Tensor>& tensors) {
  std::vector<at::Tensor> sums;
  sums.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    const at::Tensor values = tensor.detach();
    const at::ScalarType word = values.element_size() == 2   ? at::kShort
                                : values.element_size() == 4 ? at::kInt
                                                             : at::kLong;
    // Integers wrap around, so the sum does not depend on the order of its terms.
    sums.push_back(values.view(word).sum(word));
  }
  const at::Tensor bytes = bytes_of(at::stack(sums).cpu());
  return digest_of({static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()});
}

}  // namespace detail

ReplicaCheck check_replicas(const at::Tensor& tensor, const World& world) {
  return detail::compare_replicas(world, {{"the tensor", tensor}});
}

ReplicaCheck check_replicas(const Model& model, const World& world) {
  NamedTensors tensors = model.parameters;
  std::ranges::copy(model.buffers(), std::back_inserter(tensors));
  return detail::compare_replicas(world, tensors);
}

}  // namespace shoal
