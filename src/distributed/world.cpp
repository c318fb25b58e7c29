#include "shoal/world.h"

#include <ATen/ATen.h>

#include <mutex>

#include "privacy/base/require.h"
#include "privacy/random/keys.h"
#include "src/distributed/communicator.h"
#include "src/distributed/connection.h"
#include "src/distributed/staging.h"

namespace shoal {
namespace {

using detail::Communicator;
using detail::Words;

Seconds checked_timeout(Seconds timeout) {
  detail::require(timeout.count() > 0, "timeout must be above 0 seconds, got ", timeout.count());
  // The backends hold milliseconds in 32 bits, so 24 days stand for anything longer.
  return std::min(timeout, Seconds{std::chrono::days{24}});
}

// Meets the other ranks, and returns how many rows each has. Their tensors must be alike in all
// else, and in that too unless `rows_may_differ`.
std::vector<std::int64_t> agree_on_shape(const World& world, std::string_view operation,
                                         const at::Tensor& tensor, bool rows_may_differ) {
  if (tensor.defined()) {
    Communicator(world).stage_on(tensor.device());
  }
  std::string shape;
  const detail::Meeting meeting = Communicator(world).meet(operation, [&](Words& words) {
    detail::require(tensor.defined() && tensor.layout() == at::kStrided, operation,
                    " needs a dense tensor");
    const bool has_rows = rows_may_differ && tensor.dim() > 0;
    shape = detail::text(tensor.scalar_type(), has_rows ? " rows of shape " : " of shape ",
                         tensor.sizes().slice(has_rows ? 1 : 0), " on ", tensor.device().type());
    words = {detail::digest_of(shape), has_rows ? tensor.size(0) : 1};
  });
  meeting.throw_if_failed();
  if (!meeting.ranks_unlike_first(0).empty()) {
    throw std::invalid_argument(detail::text(operation, " needs like tensors on all ranks, got\n",
                                             detail::list_by_rank(world.all_gather(shape))));
  }
  std::vector<std::int64_t> rows;
  rows.reserve(meeting.words.size());
  for (const Words& words : meeting.words) {
    rows.push_back(words[1]);
  }
  return rows;
}

}  // namespace

World::World(std::shared_ptr<Connection> connection, Seconds timeout)
    : connection_(std::move(connection)), timeout_(checked_timeout(timeout)) {}

World::World(const c10::intrusive_ptr<c10d::ProcessGroup>& process_group) : World(alone()) {
  const compat::Group group = compat::describe_group(process_group);
  detail::require(group.backends.host || group.backends.gpu || group.size == 1,
                  "process_group needs a backend for the CPU or for CUDA, such as Gloo or NCCL");
  connection_->placement = {.rank = group.rank, .world_size = group.size};
  connection_->backends = group.backends;
  connection_->gpu = group.bound_device;
}

World World::alone() {
  return {std::make_shared<Connection>(), kDefaultTimeout};
}

World World::from_launcher(Seconds timeout) {
  World world = alone().with_timeout(timeout);
  const detail::Placement placement = detail::launcher_placement();
  if (placement.world_size == 1) {
    return world;
  }
  const detail::MasterAddress master = detail::launcher_master_address(placement);

  struct Latest {
    std::mutex mutex;
    detail::MasterAddress master;
    std::shared_ptr<Connection> connection;
  };
  // Never destroyed: at exit a backend's destructor could wait for a rank that is gone.
  static Latest& latest = *new Latest;
  const std::lock_guard lock(latest.mutex);
  if (!latest.connection || latest.connection->placement != placement || latest.master != master) {
    world.connection_->placement = placement;
    world.connection_->backends = detail::connect_ranks(placement, master, world.timeout_);
    latest.connection = world.connection_;
    latest.master = master;
  }
  return {latest.connection, timeout};
}

World detail::world_from(const std::optional<World>& process_group,
                         std::optional<Seconds> timeout) {
  if (!process_group) {
    return World::from_launcher(timeout.value_or(World::kDefaultTimeout));
  }
  return timeout ? process_group->with_timeout(*timeout) : *process_group;
}

World World::with_timeout(Seconds timeout) const {
  return {connection_, timeout};
}

int World::rank() const {
  return connection_->placement.rank;
}

int World::size() const {
  return connection_->placement.world_size;
}

at::Device World::device() const {
  const int gpus = compat::gpu_count();
  const detail::Placement launched = gpus == 0 ? detail::Placement{} : detail::launcher_placement();
  return detail::device_of_rank(
      {.chosen = connection_->gpu,
       .local_rank = launched.world_size > 1 ? std::optional(launched.local_rank) : std::nullopt,
       .rank = rank(),
       .current_gpu = gpus == 0 ? 0 : compat::current_gpu(),
       .gpus = gpus});
}

void World::all_reduce(const at::Tensor& tensor) const {
  agree_on_shape(*this, "all_reduce", tensor, /*rows_may_differ=*/false);
  Communicator(*this).sum(tensor);
}

void World::broadcast(const at::Tensor& tensor) const {
  agree_on_shape(*this, "broadcast of a tensor", tensor, /*rows_may_differ=*/false);
  Communicator(*this).broadcast(tensor);
}

std::vector<at::Tensor> World::all_gather(const at::Tensor& tensor) const {
  const auto rows = agree_on_shape(*this, "all_gather", tensor, /*rows_may_differ=*/true);
  std::vector<at::Tensor> parts;
  std::vector<std::int64_t> lengths;
  for (const std::int64_t count : rows) {
    std::vector<std::int64_t> sizes = tensor.sizes().vec();
    if (!sizes.empty()) {
      sizes[0] = count;
    }
    parts.push_back(at::empty(sizes, tensor.options()));
    lengths.push_back(static_cast<std::int64_t>(parts.back().nbytes()));
  }
  const auto bytes =
      Communicator(*this).gather_bytes(detail::bytes_of(tensor.detach().contiguous()), lengths);
  for (int rank = 0; rank < size(); ++rank) {
    detail::bytes_of(parts[rank]).copy_(bytes[rank]);
  }
  return parts;
}

std::vector<std::string> World::all_gather(const std::string& text) const {
  const Communicator communicator(*this);
  const detail::Meeting meeting =
      communicator.meet("all_gather of a text", [&](Words& words) { words[0] = std::ssize(text); });
  std::vector<std::int64_t> lengths;
  lengths.reserve(meeting.words.size());
  for (const Words& words : meeting.words) {
    lengths.push_back(words[0]);
  }
  return communicator.gather_texts(text, lengths);
}

void World::barrier() const {
  Communicator(*this).together("barrier", [] {});
}

Key World::shared_key(const Key& key) const {
  const Communicator communicator(*this);
  communicator.together("shared_key", [] {});
  // The backend holds on to its tensor, so the deleter keeps the bytes until then, and wipes them.
  const auto exported = std::make_shared<detail::ExportedKey>(detail::export_key(key));
  communicator.broadcast(at::from_blob(
      exported->bytes.data(), {std::ssize(exported->bytes)}, [exported](void*) {}, at::kByte));
  return detail::import_shared_key(*exported);
}

}  // namespace shoal
