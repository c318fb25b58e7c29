#include "src/statistics/rows.h"

#include <ATen/ATen.h>

#include <nlohmann/json.hpp>

#include "privacy/base/require.h"
#include "shoal/statistics.h"
#include "src/distributed/communicator.h"

namespace shoal {
namespace {

void require_leading_shape(const char* name, const at::Tensor& tensor, const at::Tensor& values) {
  detail::require(tensor.dim() >= 1 && tensor.dim() <= values.dim() &&
                      tensor.sizes() == values.sizes().slice(0, tensor.dim()),
                  name, " must have the shape of the values' leading dimensions, got ",
                  tensor.sizes(), " for values of shape ", values.sizes());
}

}  // namespace

at::Tensor detail::real_rows(const at::Tensor& values, const std::optional<at::Tensor>& mask) {
  require(values.defined() && values.dim() >= 1,
          "values must have one row for each record, got a single number; do not average first");
  if (!mask) {
    return values.detach();
  }
  require_leading_shape("mask", *mask, values);
  const at::Tensor real = mask->to(values.device(), at::kBool);
  require(mask->scalar_type() == at::kBool || real.eq(mask->to(values.device())).all().item<bool>(),
          "mask must hold only true and false, or 1 and 0: it is not a weight");
  return values.detach().index({real});
}

at::Tensor detail::concatenate_ranks(const World& world, const at::Tensor& rows) {
  const nlohmann::json own{{"shape", rows.sizes().vec()},
                           {"type", static_cast<int>(rows.scalar_type())}};
  at::Tensor sent = rows.cpu();
  std::optional<nlohmann::json> fullest;
  for (const std::string& text : world.all_gather(own.dump())) {
    const auto other = nlohmann::json::parse(text);
    if (!fullest || other["shape"][0] > (*fullest)["shape"][0]) {
      fullest = other;
    }
  }
  if (rows.size(0) == 0) {
    auto shape = (*fullest)["shape"].get<std::vector<std::int64_t>>();
    shape[0] = 0;
    sent = sent.new_empty(shape, static_cast<at::ScalarType>((*fullest)["type"].get<int>()));
  }
  return at::cat(world.all_gather(sent)).to(rows.device());
}

PaddedBatches padded_batches(const Shard& shard, std::int64_t batch_size) {
  detail::require(batch_size >= 1, "batch_size must be at least 1, got ", batch_size);
  const std::int64_t longest = std::ranges::max(shard.statistics().sizes);
  const std::int64_t batches = longest / batch_size + (longest % batch_size == 0 ? 0 : 1);
  const at::Tensor owned = at::tensor(shard.owned_indices(), at::kLong);
  PaddedBatches padded{
      at::full({batches, batch_size}, shard.size() == 0 ? 0 : shard.to_global(0), at::kLong),
      at::zeros({batches, batch_size}, at::kBool)};
  padded.indices.view(-1).narrow(0, 0, owned.numel()).copy_(owned);
  padded.mask.view(-1).narrow(0, 0, owned.numel()).fill_(true);
  return padded;
}

at::Tensor gather_rows(const at::Tensor& values, const at::Tensor& indices,
                       const std::optional<at::Tensor>& mask, const World& process_group) {
  at::Tensor rows;
  at::Tensor records;
  detail::Communicator(process_group).together("gather_rows()", [&] {
    require_leading_shape("indices", indices, values);
    detail::require(indices.numel() == 0 || at::isIntegralType(indices.scalar_type(), false),
                    "indices must be integers, got ", indices.scalar_type());
    const at::Tensor real = mask.value_or(at::ones_like(indices, at::kBool));
    detail::require(real.sizes() == indices.sizes(), "mask must have the shape of indices, ",
                    indices.sizes(), ", got ", real.sizes());
    rows = detail::real_rows(values, real);
    records = detail::real_rows(indices, real).to(at::kLong);
  });
  const auto [sorted, order] = detail::concatenate_ranks(process_group, records).sort();
  detail::require(sorted.diff().all().item<bool>(),
                  "a record comes more than once; pass the mask that marks the padding");
  return detail::concatenate_ranks(process_group, rows).index_select(0, order.to(rows.device()));
}

}  // namespace shoal
