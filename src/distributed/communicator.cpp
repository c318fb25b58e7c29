#include "src/distributed/communicator.h"

#include <ATen/ATen.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/compat/tensors.h"
#include "src/distributed/connection.h"
#include "src/distributed/staging.h"

namespace shoal::detail {
namespace {

enum class FailureKind : std::int64_t { none, privacy, file, argument, other };

struct MeetingRecord {
  std::array<char, 48> operation{};
  FailureKind failure = FailureKind::none;
  std::int64_t message_length = 0;
  Words words{};
};

std::pair<FailureKind, std::string> describe_failure(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const PrivacyError& error) {
    return {FailureKind::privacy, error.what()};
  } catch (const FileError& error) {
    return {FailureKind::file, error.what()};
  } catch (const std::invalid_argument& error) {
    return {FailureKind::argument, error.what()};
  } catch (const Abandoned& error) {
    return {FailureKind::other, error.what()};
  } catch (...) {
    // The text of any other error may quote a record, so it stays on its rank.
    return {FailureKind::other, "threw an error, which its own output shows"};
  }
}

std::exception_ptr failure_of_kind(FailureKind kind, const std::string& message) {
  switch (kind) {
    case FailureKind::privacy:
      return std::make_exception_ptr(PrivacyError(message));
    case FailureKind::file:
      return std::make_exception_ptr(FileError(message));
    case FailureKind::argument:
      return std::make_exception_ptr(std::invalid_argument(message));
    default:
      return std::make_exception_ptr(DistributedError(message));
  }
}

void require_same_operation(const std::vector<MeetingRecord>& records) {
  if (std::ranges::all_of(records, [&](const MeetingRecord& record) {
        return record.operation == records.front().operation;
      })) {
    return;
  }
  std::vector<std::string> calls;
  calls.reserve(records.size());
  for (const MeetingRecord& record : records) {
    const auto& name = record.operation;
    calls.push_back("called " + std::string(name.begin(), std::ranges::find(name, '\0')));
  }
  throw DistributedError("every rank must make the same collective calls in the same order, but\n" +
                         list_by_rank(calls));
}

at::Tensor bytes_at(void* data, std::size_t size) {
  return at::from_blob(data, {static_cast<std::int64_t>(size)}, at::kByte);
}

}  // namespace

void Meeting::throw_if_failed() const {
  if (failure) {
    std::rethrow_exception(failure);
  }
}

std::vector<int> Meeting::ranks_unlike_first(std::size_t position) const {
  std::vector<int> ranks;
  for (int rank = 1; rank < std::ssize(words); ++rank) {
    if (words[rank][position] != words[0][position]) {
      ranks.push_back(rank);
    }
  }
  return ranks;
}

void Communicator::stage_on(at::Device device) const {
  if (device.is_cuda() && device.has_index() && !world_.connection_->gpu) {
    world_.connection_->gpu = device;
  }
}

void Communicator::warn_of_backends(at::Device device) const {
  const auto& [host, gpu] = world_.connection_->backends;
  const auto advice = advice_on_backends(host.has_value(), gpu.has_value(), device);
  if (advice && world_.size() > 1) {
    warn(*advice);
  }
}

World Communicator::alike(const World& others) const {
  if (const auto& gpu = world_.connection_->gpu) {
    Communicator(others).stage_on(*gpu);
  }
  return others.with_timeout(world_.timeout_);
}

void Communicator::give_up(const std::string& cause) const {
  if (std::string& failure = world_.connection_->failure; failure.empty()) {
    failure = cause;
  }
}

Meeting Communicator::meet(std::string_view operation,
                           const std::function<void(Words&)>& work) const {
  Words words{};
  std::exception_ptr failure;
  try {
    work(words);
  } catch (...) {
    failure = std::current_exception();
  }
  return meet(operation, words, failure);
}

Meeting Communicator::meet(std::string_view operation, const Words& words,
                           std::exception_ptr failure) const {
  Meeting meeting{.failure = std::move(failure)};
  MeetingRecord own{.words = words};
  if (world_.size() == 1) {
    meeting.words = {own.words};
    return meeting;
  }

  std::string message;
  if (meeting.failure) {
    std::tie(own.failure, message) = describe_failure(meeting.failure);
  }
  own.message_length = std::ssize(message);
  operation.copy(own.operation.data(), own.operation.size());

  std::vector<MeetingRecord> records(world_.size());
  records[world_.rank()] = own;
  const at::Tensor view = bytes_at(records.data(), records.size() * sizeof own);
  // The backend may still write after a timeout, so it gets memory that it can keep alive.
  const at::Tensor exchanged = view.clone();
  try {
    gather_slices(exchanged);
    view.copy_(exchanged);
    require_same_operation(records);
  } catch (const DistributedError&) {
    meeting.throw_if_failed();
    throw;
  }

  std::vector<std::int64_t> lengths;
  FailureKind first_failure = FailureKind::none;
  for (const MeetingRecord& record : records) {
    meeting.words.push_back(record.words);
    lengths.push_back(record.message_length);
    first_failure = first_failure == FailureKind::none ? record.failure : first_failure;
  }
  if (first_failure != FailureKind::none) {
    const std::string messages = list_by_rank(gather_texts(message, lengths));
    if (!meeting.failure) {
      meeting.failure = failure_of_kind(first_failure, text(operation, " failed on\n", messages));
    }
  }
  return meeting;
}

void Communicator::together(std::string_view operation, const std::function<void()>& work) const {
  meet(operation, [&](Words&) { work(); }).throw_if_failed();
}

std::string Communicator::broadcast_text(const std::string& content) const {
  const Meeting meeting = meet("broadcast", [&](Words& words) { words[0] = std::ssize(content); });
  std::string result = content;
  result.resize(meeting.words[0][0]);
  const at::Tensor view = bytes_at(result.data(), result.size());
  const at::Tensor exchanged = view.clone();
  broadcast(exchanged);
  view.copy_(exchanged);
  return result;
}

template <typename Collective>
void Communicator::exchange(const at::Tensor& tensor, const Collective& collective) const {
  if (world_.size() == 1 || tensor.numel() == 0) {
    return;
  }
  World::Connection& connection = *world_.connection_;
  if (connection.process != ProcessIdentity::current()) {
    throw DistributedError("a forked process cannot use its parent's connection to other ranks");
  }
  if (!connection.failure.empty()) {
    throw DistributedError(connection.failure);
  }

  const auto& [host, gpu] = connection.backends;
  const bool on_gpu = gpu && (tensor.is_cuda() || !host);
  const at::Device device = !on_gpu            ? at::kCPU
                            : tensor.is_cuda() ? tensor.device()
                                               : world_.device();
  const c10::DeviceGuard device_guard(device);
  const at::Tensor values = compat::values_of(tensor);
  const at::Tensor staged = values.to(device).contiguous();
  try {
    collective(on_gpu ? *gpu : *host, staged, in_milliseconds(world_.timeout_));
  } catch (const std::exception& error) {
    connection.failure =
        text("rank ", world_.rank(), " of ", world_.size(),
             " lost the others: a rank died, or did not answer within the timeout of ",
             world_.timeout_.count(), " s. Restart all ranks, or raise `timeout` if one was ",
             "only slow. The backend said: ", first_line_of(error));
    throw DistributedError(connection.failure);
  }
  if (!staged.is_same(values)) {
    values.copy_(staged);
  }
}

void Communicator::sum(const at::Tensor& tensor) const {
  exchange(tensor, [](const compat::Backend& backend, const at::Tensor& staged, auto timeout) {
    backend.sum(staged, timeout);
  });
}

void Communicator::broadcast(const at::Tensor& tensor) const {
  exchange(tensor, [](const compat::Backend& backend, const at::Tensor& staged, auto timeout) {
    // As bytes, since the backends know only some types.
    backend.broadcast(bytes_of(staged), timeout);
  });
}

std::vector<at::Tensor> Communicator::gather_bytes(const at::Tensor& bytes,
                                                   const std::vector<std::int64_t>& lengths) const {
  const std::int64_t longest = std::ranges::max(lengths);
  const at::Tensor all = at::zeros({longest * world_.size()}, bytes.options());
  own_slice(all).narrow(0, 0, bytes.numel()).copy_(bytes);
  gather_slices(all);
  std::vector<at::Tensor> parts(lengths.size());
  for (int rank = 0; rank < world_.size(); ++rank) {
    parts[rank] = all.narrow(0, rank * longest, lengths[rank]);
  }
  return parts;
}

std::vector<std::string> Communicator::gather_texts(
    const std::string& content, const std::vector<std::int64_t>& lengths) const {
  std::string own = content;
  std::vector<std::string> texts;
  for (const at::Tensor& part : gather_bytes(bytes_at(own.data(), own.size()), lengths)) {
    const auto* first = static_cast<const char*>(part.const_data_ptr());
    texts.emplace_back(first, first + part.numel());
  }
  return texts;
}

at::Tensor Communicator::own_slice(const at::Tensor& buffer) const {
  const std::int64_t length = buffer.numel() / world_.size();
  return buffer.narrow(0, world_.rank() * length, length);
}

void Communicator::sum_into_own_slice(const at::Tensor& buffer) const {
  exchange(buffer, [&](const compat::Backend& backend, const at::Tensor& staged, auto timeout) {
    backend.sum_into_slice(staged, own_slice(staged), timeout);
  });
}

void Communicator::gather_slices(const at::Tensor& buffer) const {
  exchange(buffer, [&](const compat::Backend& backend, const at::Tensor& staged, auto timeout) {
    backend.gather_slices(staged, own_slice(staged), timeout);
  });
}

std::string name_ranks(const std::vector<int>& ranks) {
  std::string names = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    const char* separator = at + 1 == ranks.size() ? " and " : ", ";
    names += text(at == 0 ? "" : separator, ranks[at]);
  }
  return names;
}

std::string list_by_rank(const std::vector<std::string>& notes) {
  std::string lines;
  for (int rank = 0; rank < std::ssize(notes); ++rank) {
    if (!notes[rank].empty()) {
      lines += text(lines.empty() ? "" : "\n", "  rank ", rank, ": ", notes[rank]);
    }
  }
  return lines;
}

std::int64_t digest_of(std::string_view bytes) {
  return static_cast<std::int64_t>(std::hash<std::string_view>{}(bytes));
}

at::Tensor bytes_of(const at::Tensor& tensor) {
  return tensor.as_strided({tensor.numel()}, {1}).view(at::kByte);
}

}  // namespace shoal::detail
