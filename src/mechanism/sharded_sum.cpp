#include "src/mechanism/sharded_sum.h"

#include <ATen/ATen.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include "src/compat/device.h"
#include "src/compat/light_views.h"
#include "src/compat/tensors.h"
#include "src/model/outside_updates.h"

namespace shoal::detail {

ShardedSum::ShardedSum(const model::Parameters& parameters, World group, Lockstep& lockstep)
    : parameters_(parameters),
      group_(std::move(group)),
      lockstep_(lockstep),
      chunks_(parameters.window_sizes().size()) {
  for (const model::Slot& slot : parameters.slots()) {
    if (slot.sharded != nullptr) {
      const auto shape = slot.sharded->padded_chunk_shape(group_.size());
      chunks_[slot.window].push_back({&slot, 0, c10::multiply_integers(shape)});
    }
  }
  std::int64_t size = 0;
  for (std::vector<Chunk>& of_window : chunks_) {
    for (Chunk& chunk : of_window) {
      chunk.offset = std::exchange(size, size + chunk.length);
    }
  }
  const int replicas = parameters.sharding()->replicas->size();
  shards_ = at::zeros({(size + replicas - 1) / replicas * replicas}, parameters.sum_options());
}

at::Tensor ShardedSum::open(std::size_t window) {
  if (window != open_window_) {
    close();
    open_values_ = at::zeros({parameters_.window_sizes()[window]}, shards_.options());
    open_window_ = window;
  }
  return open_values_;
}

at::Tensor ShardedSum::by_rank(std::size_t window, const at::Tensor& values) const {
  std::vector<at::Tensor> gradients;
  for (const Chunk& chunk : chunks_[window]) {
    const at::Tensor gradient = chunk.slot->view_of(values);
    const std::int64_t dim = chunk.slot->sharded->dim;
    // FSDP cuts along another dimension than the first only where that comes out even.
    gradients.push_back(dim == 0 ? gradient : at::cat(gradient.chunk(group_.size(), dim)));
  }
  return compat::padded_chunks_by_row(gradients, group_.size());
}

void ShardedSum::close() {
  if (const std::size_t window = std::exchange(open_window_, 0); window != 0) {
    const at::Tensor rows = by_rank(window, open_values_);
    open_values_.reset();
    lockstep_.take_turn({Lockstep::Need::reduce, window}, [&] { reduce(window, rows); });
  }
}

void ShardedSum::fill(std::size_t window) {
  const std::vector<Chunk>& chunks = chunks_.at(window);
  const std::int64_t length = chunks.back().offset + chunks.back().length - chunks.front().offset;
  reduce(window, at::zeros({group_.size(), length}, shards_.options()));
}

void ShardedSum::reduce(std::size_t window, const at::Tensor& rows) {
  Communicator(group_).sum_into_own_slice(rows.view({-1}));
  shards_.narrow(0, chunks_[window].front().offset, rows.size(1)).add_(rows[group_.rank()]);
  // A filler may be on any of FSDP's streams.
  compat::wait_for_current_stream(shards_.device());
}

Portion ShardedSum::portion(World replicas) const {
  Portion portion{std::move(replicas), shards_};
  for (const std::vector<Chunk>& of_window : chunks_) {
    for (const auto& [slot, offset, padded_length] : of_window) {
      const ShardedParameter& parameter = *slot->sharded;
      const at::IntArrayRef shape = parameter.whole.sizes();
      const std::int64_t blocks = c10::multiply_integers(shape.slice(0, parameter.dim));
      const std::int64_t row = c10::multiply_integers(shape.slice(parameter.dim + 1));
      const std::int64_t first = group_.rank() * parameter.chunk_length(group_.size());
      for (std::int64_t block = 0; block < blocks; ++block) {
        const std::int64_t length = parameter.shard.numel() / blocks;
        portion.stretches.push_back(
            {.offset = offset + block * length,
             .length = length,
             .position = slot->position + (block * shape[parameter.dim] + first) * row});
      }
    }
  }
  return portion;
}

void ShardedSum::assign_gradients() const {
  for (const std::vector<Chunk>& of_window : chunks_) {
    for (const Chunk& chunk : of_window) {
      const at::Tensor& shard = chunk.slot->listed();
      shard.mutable_grad() =
          compat::light_view(shards_, shard.sizes(), c10::contiguous_strides(shard.sizes()),
                             chunk.offset)
              .to(shard.device(), shard.scalar_type());
      model::mark_as_released(shard.grad());
    }
  }
}

std::vector<Stretch> stretches_of_flat_sum(const model::Parameters& parameters,
                                           std::int64_t flat_size) {
  std::vector<Stretch> stretches;
  const auto add = [&](Stretch next) {
    if (!stretches.empty() &&
        stretches.back().position + stretches.back().length == next.position) {
      stretches.back().length += next.length;
    } else {
      stretches.push_back(next);
    }
  };
  for (const model::Slot& slot : parameters.slots()) {
    if (slot.window == 0) {
      add({slot.offset, slot.parameter.numel(), slot.position});
    }
  }
  add({parameters.flat_size(), flat_size - parameters.flat_size(), parameters.size()});
  return stretches;
}

}  // namespace shoal::detail
